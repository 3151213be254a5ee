"""A benchmark is the cache, task and settings that all the policies of a comparison share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from beamcli.dataset.cache import Cache, open_cache
from beamcli.dataset.links import keys_of, sample
from beamcli.dataset.prior import Prior
from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.files import digest_of
from beamcli.limits import MAX_CHECKPOINTS, check_limit
from beamcli.policies.contract import Problem
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.extensions import ImpairmentSpec, ScoreSpec
from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.settings.running import RunSettings, TaskSettings
from beamcli.simulator.impairments import BuiltImpairment, build_impairment
from beamcli.simulator.job import BATCHED_EPISODES, Chunk, Job
from beamcli.simulator.problems import Radio, make_problem, stations_of, training_set
from beamcli.simulator.routes import sample_routes_dbm
from beamcli.simulator.simulation import Schedule
from beamcli.simulator.tasks.catalogue import TASKS, task_class
from beamcli.simulator.tasks.task import Task
from beamcli.simulator.users_scores import with_users_scores

# A chunk should take much longer than its overhead, and yet be short enough that the workers share
# a run evenly and that an interruption loses little.
_LEAST_STEPS_PER_CHUNK, _MOST_STEPS_PER_CHUNK = 2**19, 2**24
_WANTED_CHUNKS = 64
# A probe, or a step of a plain policy, takes about as long as this many usual steps.
_SLOW_STEP = 64
# A batched policy's last batch is not full, so a chunk of short episodes should hold several.
_LEAST_BATCHED_STEPS = 2**16
# With --trace a chunk's whole trace is in memory. Runs without it have the same chunks.
_MOST_TRACED_STEPS = 2**22
_REWARDS_PER_CHUNK = 2**22
_MOST_LINKS_PER_CHUNK = 2**14


class Benchmark:
    """Checks a run's settings against the cache, picks the links and cuts them into chunks.

    rows: the cache's rows that are scored.
    scores: the task's scores, and then the user's.
    arrays: the number of one station for each distinct antenna array. Arrays differ in rotation or
        calibration, and a policy is built once for each.
    """

    def __init__(
        self,
        cache: Cache,
        settings: RunSettings,
        scores: Sequence[ScoreSpec] = (),
        impairment: ImpairmentSpec | None = None,
    ) -> None:
        # Compiled code trusts the settings, and `dataclasses.replace` does not check them.
        settings = RunSettings.of(vars(settings))
        _check_settings(cache, settings)
        settings = _with_the_sources_threshold(cache, settings)
        self.cache, self.task = cache, task_class(settings.task)(cache, settings)
        self.horizon = self.task.natural_horizon if settings.horizon is None else settings.horizon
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
        steps = {*self.task.checkpoints(self.settings), *settings.checkpoint, self.horizon}
        self.checkpoints = tuple(sorted(step for step in steps if step <= self.horizon))
        if impairment is None and settings.impairment:
            impairment = ImpairmentSpec.parse(settings.impairment)
        self.score_specs, self.impairment = tuple(scores), impairment
        self.scores = with_users_scores(self.task.scores(self.settings), scores)
        self._element_gains = _calibration(self.task)
        self.arrays, self._array_of_station = self._distinct_arrays()
        self.no_own_beams, self.pieces = self.task.no_own_beams, self.task.pieces

    def _distinct_arrays(self) -> tuple[list[int], np.ndarray]:
        """Return one station per distinct antenna array, and each station's index in that list."""
        described = np.array(self.cache.summary.station_rotations_deg)
        if self._element_gains is not None:
            described = np.hstack([described, self._element_gains.view(float)])
        arrays = np.zeros(len(described), int)
        if self.task.among_stations or (described == described[0]).all():
            return [0], arrays
        scored = np.unique(self.cache.read("station", self.rows))
        _, firsts, arrays[scored] = np.unique(
            described[scored], return_index=True, return_inverse=True, axis=0
        )
        return scored[firsts].tolist(), arrays

    @property
    def calibration_digest(self) -> str | None:
        gains = self._element_gains
        return None if gains is None else digest_of(gains.view(float).tolist())

    @property
    def readings(self) -> int:
        """The most readings that an episode has."""
        return self.horizon * self.task.readings_per_step(self.settings)

    def problem(self, prior: Prior | None = None, array: int = 0) -> Problem:
        station, radio = self.arrays[array], Radio()
        if not self.task.among_stations:
            gains = None if self._element_gains is None else self._element_gains[station]
            radio = Radio.of_cache(self.cache, station).calibrated(gains)
        return make_problem(
            type(self.task),
            self.settings,
            radio,
            arms=self.task.arms,
            horizon=self.readings,
            no_own_beams=self.no_own_beams,
            stations=stations_of(self.cache.summary),
            prior=prior and training_set(prior, self.settings, self._routes_through(prior)),
        )

    def _routes_through(self, prior: Prior) -> tuple[np.ndarray, ...]:
        if prior.path and self.task.moving and not self.task.among_stations:
            # A training set through which nobody can move still serves as a set of links.
            with open_cache(prior.path) as cache, suppress(BeamcliError):
                return sample_routes_dbm(cache, self.settings)
        return ()

    @cached_property
    def _problems(self) -> list[Problem]:
        return [self.problem(array=array) for array in range(len(self.arrays))]

    @cached_property
    def _impairments(self) -> tuple[BuiltImpairment, ...]:
        if self.impairment is None:
            return ()
        return tuple(build_impairment(self.impairment, problem) for problem in self._problems)

    def job(self, *policies: BuiltPolicy) -> Job:
        """Return the job that runs a policy, given one build of it for each of `arrays`."""
        extensions = self.score_specs, self._impairments
        return Job(type(self.task), self.settings, self.checkpoints, policies, *extensions)

    def groups(self, plain: bool = False, batched: bool = False) -> list[np.ndarray]:
        """Split the scored rows into groups, in the same way for any number of workers."""
        per_link = max(self.readings, 1) * self.settings.repeats
        slowness = _SLOW_STEP if plain or self.task.slow_steps else 1
        steps = max(len(self.rows) * per_link // _WANTED_CHUNKS, _LEAST_STEPS_PER_CHUNK // slowness)
        steps = min(steps, _MOST_STEPS_PER_CHUNK // slowness)
        if batched:
            steps = max(steps, BATCHED_EPISODES * self.readings, _LEAST_BATCHED_STEPS)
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
        """Return the chunk that simulates these rows, which must share one antenna array."""
        keys = keys_of(self.cache, rows, self.settings.seed)
        links, repeats = self.task.episodes(rows, keys, piece)
        stations, users = (self.cache.read(name, rows).astype(int) for name in ("station", "user"))
        schedule = Schedule(links, repeats, keys[links], stations[links])
        array = int(self._array_of_station[stations[0]])
        policy = job.policy_for(array) if job else None
        problem = self._problems[array]
        probing_beams = designed_beams(problem, policy)
        environment = self.task.environment(rows, keys, self.horizon, probing_beams)
        if (computed_probes or (policy and policy.plain)) and problem.own_beams_allowed:
            environment = self.task.with_computed_probes(environment, rows)
        return Chunk(
            len(rows), schedule, environment, array, self._separation, problem.set_b, users
        )

    @cached_property
    def _separation(self) -> np.ndarray | None:
        if max(self.settings.round_sizes, default=self.task.readings_per_step(self.settings)) == 1:
            return None
        return self._problems[0].separation.astype(np.float32)


def designed_beams(problem: Problem, policy: BuiltPolicy | None) -> np.ndarray | None:
    """Stack the weights (probes, antennas) of a wide Set B and of the policy's own probing beams.

    The result is None if there are neither.
    """
    own = policy.probing_beams if policy else None
    if not (problem.own_beams_allowed and problem.probing_codebook):
        return own
    wide: Any = problem.probing_codebook.weights
    return wide if own is None else np.vstack([wide, own])


def _calibration(task: Task) -> np.ndarray | None:
    """Return the calibration's complex gains (stations, elements), or None without one."""
    if task.settings.calibration is None:
        return None
    if task.among_stations:
        raise BeamcliError("--calibration describes beams, and here the arms are stations.")
    from beamcli.dataset.calibration import calibration_of_cache  # The readers are slow to import.

    return calibration_of_cache(task.settings.calibration, task.cache, not task.no_own_beams)


def _check_settings(cache: Cache, settings: RunSettings) -> None:
    task = task_class(settings.task)
    for name in sorted(settings.changed().keys() & declared(TaskSettings)):
        if name not in task.takes:
            takers = [f"--task {other}" for other in TASKS if name in task_class(other).takes]
            settings.refuse((name,), f"needs {' or '.join(takers)}")
    if settings.horizon == 0 and not task.probing:
        raise BeamcliError("--horizon 0 needs --task probe.")
    if settings.position_error_m is not None and not (
        "position_m" in cache and np.isfinite(cache.column("position_m")).all()
    ):
        raise BeamcliError(
            f"--position-error-m needs every link's position; {cache.path} lacks some."
        )


def _with_the_sources_threshold(cache: Cache, settings: RunSettings) -> RunSettings:
    """Set or check `detect_dbm`, so that beams which the real radio missed stay undetected."""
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
