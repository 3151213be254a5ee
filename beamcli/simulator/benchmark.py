"""A cache with a task and its settings: what every policy of a comparison meets."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from beamcli.dataset.cache import Cache, open_cache
from beamcli.dataset.links import keys_of, sample
from beamcli.dataset.prior import Prior
from beamcli.dataset.rewards import probe_refusal
from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.files import digest_of
from beamcli.limits import MAX_CHECKPOINTS, check_limit
from beamcli.policies.contract import Problem, Station, check_links
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.settings.running import RunSettings, TaskSettings
from beamcli.simulator.job import BATCHED_EPISODES, Chunk, Job
from beamcli.simulator.receiver import told_of_prior, told_of_receiver
from beamcli.simulator.routes import sample_routes_dbm
from beamcli.simulator.set_b import with_set_b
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
        self.horizon = self.task.natural_horizon if settings.horizon is None else settings.horizon
        if self.horizon == 0 and not self.task.probing:
            raise BeamcliError("--horizon 0 needs --task probe.")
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
        self.task.settings = self.settings
        steps = {*self.task.checkpoints(self.horizon), *settings.checkpoint, self.horizon}
        self.checkpoints = tuple(sorted(step for step in steps if step <= self.horizon))
        self._element_gains = _calibration(cache, settings, self.task.among_stations)
        self.arrays, self._array_of_station = self._distinct_arrays()
        self._problems: dict[int, Problem] = {}

    def _distinct_arrays(self) -> tuple[list[int], np.ndarray]:
        """A station for each array that policies must be told of, and each station's array."""
        described = np.array(self.cache.summary.station_rotations_deg)
        if self._element_gains is not None:
            described = np.hstack([described, self._element_gains.view(float)])
        arrays = np.zeros(len(described), int)
        if self.task.among_stations or (described == described[0]).all():
            return [0], arrays
        played = np.unique(self.cache.read("station", self.rows))
        _, firsts, arrays[played] = np.unique(described[played], True, True, axis=0)
        return played[firsts].tolist(), arrays

    @property
    def calibration_digest(self) -> str | None:
        gains = self._element_gains
        return None if gains is None else digest_of(gains.view(float).tolist())

    def job(self, *policies: BuiltPolicy) -> Job:
        if policies and policies[0].code is None and hasattr(policies[0].state, "check_links"):
            stations, users = (self.cache.read(name, self.rows) for name in ("station", "user"))
            check_links(policies[0].state, stations, users, self.settings.repeats)
        return Job(type(self.task), self.settings, self.checkpoints, policies)

    @property
    def readings(self) -> int:
        """The most that an episode has."""
        return self.horizon * (self.settings.burst if self.task.predicting else 1)

    @property
    def pieces(self) -> int:
        """The chunks that share a group of links."""
        return self.settings.repeats if self.task.lifelong else 1

    def groups(self, plain: bool = False, batched: bool = False) -> list[np.ndarray]:
        """The rows of each group of links. They depend on the run alone, not on who plays it."""
        per_link = max(self.readings, 1) * self.settings.repeats
        slowness = _SLOW_STEP if plain or self.task.probing else 1
        steps = max(len(self.rows) * per_link // _WANTED_CHUNKS, _LEAST_STEPS_PER_CHUNK // slowness)
        steps = min(steps, _MOST_STEPS_PER_CHUNK // slowness)
        if batched:
            steps = max(steps, BATCHED_EPISODES * self.readings)
        by_time = min(steps, _MOST_TRACED_STEPS) // per_link
        by_memory = _REWARDS_PER_CHUNK // self.task.rewards_per_link(self.horizon)
        size = max(1, min(by_time, by_memory, _MOST_LINKS_PER_CHUNK))
        if len(self.arrays) == 1:
            return self.task.groups(self.rows, size)
        arrays = self._array_of_station[self.cache.read("station", self.rows)]
        stretches = np.split(self.rows, 1 + np.flatnonzero(np.diff(arrays)))
        return [group for rows in stretches for group in self.task.groups(rows, size)]

    def chunk(
        self,
        rows: np.ndarray,
        job: Job | None = None,
        piece: int = 0,
        computed_probes: bool = False,
    ) -> Chunk:
        """These links, as the job's policy reads them. All take the first one's array."""
        keys = keys_of(self.cache, rows, self.settings.seed)
        if self.task.lifelong:
            links, repeats = self.task.order(rows, keys, piece), np.full(len(rows), piece)
        else:
            episodes = np.arange(len(rows) * self.settings.repeats)
            links, repeats = np.divmod(episodes, self.settings.repeats)
        stations = self.cache.read("station", rows).astype(np.int64)
        users = self.cache.read("user", rows).astype(np.int64)
        schedule = Schedule(links, repeats, keys[links], stations[links])
        array = int(self._array_of_station[stations[0]]) if job and len(job.policies) > 1 else 0
        policy = job.policies[array] if job else None
        probing_beams, set_b = policy.probing_beams if policy else None, tuple[int, ...]()
        if self.settings.set_b:
            told = self._without_prior(int(self._array_of_station[stations[0]]))
            set_b = told.set_b
            if told.own_beams_allowed and told.probing_codebook:
                own = [] if probing_beams is None else [probing_beams]
                probing_beams = np.vstack([told.probing_codebook.weights, *own])  # type: ignore[list-item]
        environment = self.task.environment(rows, keys, self.horizon, probing_beams)
        if (computed_probes or (policy and policy.plain)) and not self.no_own_beams:
            environment = self.task.with_computed_probes(environment, rows)
        return Chunk(len(rows), schedule, environment, array, self._separation, set_b, users)

    def _without_prior(self, array: int) -> Problem:
        if array not in self._problems:
            self._problems[array] = self.problem(array=array)
        return self._problems[array]

    @cached_property
    def _separation(self) -> np.ndarray | None:
        in_rounds = self.task.predicting or self.settings.round_sizes
        return self.problem().separation.astype(np.float32) if in_rounds else None

    @cached_property
    def no_own_beams(self) -> str:
        """Why a policy may not bring probing beams here, or nothing if it may."""
        if not self.task.probing:
            return f"--task {self.settings.task} has no use for them"
        return probe_refusal(self.cache) or ""

    def problem(self, prior: Prior | None = None, array: int = 0) -> Problem:
        """What a policy is told that serves the stations with this one of `arrays`."""
        cache, task, settings, station = self.cache, self.task, self.settings, self.arrays[array]
        data, radio = cache.summary, dict[str, Any]()
        if not task.among_stations:
            gains = None if self._element_gains is None else self._element_gains[station]
            codebook = cache.codebook_of(station)
            codebook = codebook and codebook.with_element_gains(gains)
            radio |= {"codebook": codebook, "phase_bits": data.settings.get("phase_bits")}
            radio |= {"user_codebook": cache.user_codebook, "user_beams": data.user_beams}
            if task.probing:
                probes = cache.probing_codebook
                radio["measured_probes"] = data.probing_beams
                radio["probing_codebook"] = (
                    codebook and probes and replace(probes, array=codebook.array)
                )
        period_ms = settings.period_ms if task.predicting else settings.step_ms
        places: Any = zip(data.station_positions_m, data.station_rotations_deg, strict=True)
        problem = Problem(
            arms=task.arms,
            horizon=self.readings,
            context_size=task.context_size,
            probing=task.probing,
            own_beams_allowed=not self.no_own_beams,
            lifelong=task.lifelong,
            predicting=task.predicting,
            burst=settings.burst if task.predicting else 1,
            ahead=settings.ahead if task.predicting else 0,
            period_ms=period_ms if task.moving else None,
            stations=tuple(
                Station(name, place_m and np.array(place_m), tuple(rotation_deg))
                for name, (place_m, rotation_deg) in zip(data.stations, places, strict=True)
            ),
            **radio,
            **told_of_receiver(settings),
            **(told_of_prior(prior, settings) if prior else {}),
            prior_routes_dbm=self._routes_through(prior),
        )
        return with_set_b(problem, settings, self.no_own_beams)

    def _routes_through(self, prior: Prior | None) -> tuple[np.ndarray, ...]:
        if prior and prior.path and self.task.predicting:
            # A prior through which nobody can move still serves as a set of links.
            with open_cache(prior.path) as cache, suppress(BeamcliError):
                return sample_routes_dbm(cache, self.settings)
        return ()


def _calibration(cache: Cache, settings: RunSettings, among_stations: bool) -> np.ndarray | None:
    """The elements' gains (stations, elements) that policies are told."""
    if settings.calibration is None:
        return None
    if among_stations:
        settings.refuse(("calibration",), "describes beams, and here the arms are stations")
    if not (cache.codebook and cache.codebook.coherent):
        raise BeamcliError(f"--calibration needs the beams' weights, and {cache.path} has none.")
    from beamcli.dataset.calibration import read_calibration  # The readers are slow to import.

    elements = cache.codebook.array.elements
    return read_calibration(settings.calibration, cache.summary.stations, elements)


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
