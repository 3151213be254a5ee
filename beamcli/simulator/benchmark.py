"""A cache with a task and its settings: what every policy of a comparison meets."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.dataset.links import keys_of, sample
from beamcli.dataset.prior import Prior
from beamcli.dataset.rewards import probe_refusal
from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.limits import MAX_CHECKPOINTS, check_limit
from beamcli.policies.contract import Problem, Station
from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.settings.running import RunSettings, TaskSettings
from beamcli.simulator.job import Chunk, Setup
from beamcli.simulator.receiver import told_of_prior, told_of_receiver
from beamcli.simulator.simulation import Schedule
from beamcli.simulator.tasks.catalogue import TASKS, task_class

# A chunk is long enough to dwarf its overhead, and short enough to share out and to lose.
_LEAST_STEPS_PER_CHUNK, _MOST_STEPS_PER_CHUNK, _WANTED_CHUNKS = 2**19, 2**24, 64
# A probe, or a step of a plain policy, costs about this many steps of a usual one.
_SLOW_STEP = 64
# A chunk's trace is in memory whole, and a run has the same chunks with or without it.
_MOST_TRACED_STEPS = 2**22
_REWARDS_PER_CHUNK = 2**22
_MOST_LINKS_PER_CHUNK = 4096


class Benchmark:
    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        _check_settings(cache, settings)
        settings = _with_the_sources_threshold(cache, settings)
        self.cache, self.task = cache, task_class(settings.task)(cache, settings)
        self.horizon = settings.horizon or self.task.natural_horizon
        self.rows = sample(cache, self.task.rows, settings.limit, settings.seed)
        for step in settings.checkpoint:
            if not 1 <= step <= self.horizon:
                raise BeamcliError(f"--checkpoint {step} is not a step from 1 to {self.horizon}.")
        check_limit("Checkpoints", len(settings.checkpoint), MAX_CHECKPOINTS)
        # Settings that mean the same are written the same, so that their runs are reused.
        as_told = settings.told_added_noise_db == settings.noise_db
        self.settings = replace(
            settings,
            horizon=self.horizon,
            limit=settings.limit if len(self.rows) < len(self.task.rows) else None,
            assumed_noise_db=None if as_told else settings.assumed_noise_db,
        )
        steps = {*self.task.checkpoints(self.horizon), *settings.checkpoint, self.horizon}
        checkpoints = tuple(sorted(step for step in steps if step <= self.horizon))
        self.setup = Setup(type(self.task), self.settings, checkpoints)

    @property
    def readings(self) -> int:
        """The most that an episode has."""
        return self.horizon * (self.settings.burst if self.task.predicting else 1)

    @property
    def pieces(self) -> int:
        """The chunks that share a group of links."""
        return self.settings.repeats if self.task.lifelong else 1

    def groups(self, plain: bool = False) -> list[np.ndarray]:
        """The rows of each group of links. They depend on the run alone, not on who plays it."""
        per_link = self.readings * self.settings.repeats
        slowness = _SLOW_STEP if plain or self.task.probing else 1
        steps = max(len(self.rows) * per_link // _WANTED_CHUNKS, _LEAST_STEPS_PER_CHUNK // slowness)
        by_time = min(steps, _MOST_STEPS_PER_CHUNK // slowness, _MOST_TRACED_STEPS) // per_link
        by_memory = _REWARDS_PER_CHUNK // self.task.rewards_per_link(self.horizon)
        return self.task.groups(self.rows, max(1, min(by_time, by_memory, _MOST_LINKS_PER_CHUNK)))

    def chunk(
        self, rows: np.ndarray, probing_beams: np.ndarray | None = None, piece: int = 0
    ) -> Chunk:
        keys = keys_of(self.cache, rows, self.settings.seed)
        if self.task.lifelong:
            links, repeats = self.task.order(rows, keys, piece), np.full(len(rows), piece)
        else:
            episodes = np.arange(len(rows) * self.settings.repeats)
            links, repeats = np.divmod(episodes, self.settings.repeats)
        stations = self.cache.read("station", rows).astype(np.int64)
        schedule = Schedule(links, repeats, keys[links], stations[links])
        environment = self.task.environment(rows, keys, self.horizon, probing_beams)
        return Chunk(len(rows), schedule, environment, self._separation)

    @cached_property
    def _separation(self) -> np.ndarray | None:
        return self.problem().separation.astype(np.float32) if self.task.predicting else None

    @cached_property
    def no_own_beams(self) -> str:
        """Why a policy may not bring probing beams here, or nothing if it may."""
        if not self.task.probing:
            return f"--task {self.settings.task} has no use for them"
        return probe_refusal(self.cache) or ""

    def problem(self, prior: Prior | None = None) -> Problem:
        data, on_beams = self.cache.summary, not self.task.among_stations
        task, settings = self.task, self.settings
        period_ms = settings.period_ms if task.predicting else settings.step_ms
        places: Any = zip(data.station_positions_m, data.station_rotations_deg, strict=True)
        return Problem(
            arms=self.task.arms,
            horizon=self.readings,
            phase_bits=data.settings.get("phase_bits"),
            lifelong=task.lifelong,
            predicting=task.predicting,
            burst=settings.burst if task.predicting else 1,
            ahead=settings.ahead if task.predicting else 0,
            period_ms=period_ms if task.moving else None,
            codebook=self.cache.codebook if on_beams else None,
            user_codebook=self.cache.user_codebook if on_beams else None,
            user_beams=data.user_beams if on_beams else 1,
            context_size=self.task.context_size,
            probing=self.task.probing,
            own_beams_allowed=not self.no_own_beams,
            stations=tuple(
                Station(name, place_m and np.array(place_m), tuple(rotation_deg))
                for name, (place_m, rotation_deg) in zip(data.stations, places, strict=True)
            ),
            **told_of_receiver(self.settings),
            **(told_of_prior(prior, self.settings) if prior else {}),
        )


def _check_settings(cache: Cache, settings: RunSettings) -> None:
    for name in sorted(settings.changed().keys() & declared(TaskSettings)):
        if name not in task_class(settings.task).takes:
            takers = [f"--task {task}" for task in TASKS if name in task_class(task).takes]
            settings.refuse((name,), f"needs {' or '.join(takers)}")
    if settings.position_error_m is not None and not (
        "position_m" in cache and np.isfinite(cache.column("position_m")).all()
    ):
        raise BeamcliError(
            f"--position-error-m needs every link's position; {cache.path} lacks some."
        )


def _with_the_sources_threshold(cache: Cache, settings: RunSettings) -> RunSettings:
    """Beams that the source's own radio did not detect stay undetected."""
    if cache.summary.detect_dbm is None:
        return settings
    stand_ins = f"{cache.path} has beams that were not detected, whose powers are only stand-ins"
    settings.refuse(("snr_db",), f"would scale each link past the threshold, and {stand_ins}")
    least_dbm = cache.summary.detect_dbm + settings.transmit_dbm - TRANSMIT_DBM
    if settings.detect_dbm is None:
        return replace(settings, detect_dbm=least_dbm)
    if settings.detect_dbm < least_dbm - 1e-6:
        raise BeamcliError(f"--detect-dbm must be at least {least_dbm:g}, since {stand_ins}.")
    return settings
