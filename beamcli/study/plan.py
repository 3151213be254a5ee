"""One run, worked out down to its chunks before anything is played."""

import platform
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numba
import numpy as np

from beamcli import __version__
from beamcli.engine.episode import Rules
from beamcli.engine.job import Chunk, Job, code_digest
from beamcli.engine.scores import METRICS, STATIC_METRICS, checkpoint_steps
from beamcli.errors import BeamcliError
from beamcli.instances.cache import Cache
from beamcli.instances.links import keys_of, sample
from beamcli.instances.prior import load_prior
from beamcli.limits import MAX_CHECKPOINTS, check_limit
from beamcli.policies.contract import Problem
from beamcli.policies.loading.choice import PolicyChoice
from beamcli.results.manifest import Manifest, PolicyRecord
from beamcli.results.store import Run
from beamcli.settings.running import RunSettings
from beamcli.tasks.catalogue import TASKS

# A chunk is long enough to dwarf its overhead, and short enough to share out and to lose.
_LEAST_STEPS_PER_CHUNK, _MOST_STEPS_PER_CHUNK, _WANTED_CHUNKS = 2**19, 2**24, 64
_REWARDS_PER_CHUNK = 2**22
_MOST_LINKS_PER_CHUNK = 4096


class Arena:
    """A cache with a task and its settings: what every policy of a comparison meets."""

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        self.cache = cache
        self.task = TASKS[settings.task](cache, settings)
        self.horizon = settings.horizon or self.task.natural_horizon
        self.rows = sample(cache, self.task.rows, settings.limit, settings.seed)
        for step in settings.checkpoint:
            if not 1 <= step <= self.horizon:
                raise BeamcliError(f"--checkpoint {step} is not a step from 1 to {self.horizon}.")
        check_limit("Checkpoints", len(settings.checkpoint), MAX_CHECKPOINTS)
        # Settings that mean the same are written the same, so that their runs are reused.
        as_told = replace(settings, assumed_noise_db=None).told_noise_db == settings.told_noise_db
        self.settings = replace(
            settings,
            horizon=self.horizon,
            limit=settings.limit if len(self.rows) < len(self.task.rows) else None,
            assumed_noise_db=None if as_told else settings.assumed_noise_db,
        )

    @property
    def links_per_chunk(self) -> int:
        per_link = self.horizon * self.settings.repeats
        steps = max(len(self.rows) * per_link // _WANTED_CHUNKS, _LEAST_STEPS_PER_CHUNK)
        by_time = min(steps, _MOST_STEPS_PER_CHUNK) // per_link
        by_memory = _REWARDS_PER_CHUNK // self.task.rewards_per_link(self.horizon)
        return max(1, min(by_time, by_memory, _MOST_LINKS_PER_CHUNK))

    def chunk_rows(self, number: int) -> np.ndarray:
        return self.rows[number * self.links_per_chunk :][: self.links_per_chunk]

    def chunk(self, rows: np.ndarray) -> Chunk:
        keys = keys_of(self.cache, rows, self.settings.seed)
        return Chunk(keys, self.task.environment(rows, keys, self.horizon))


@dataclass(frozen=True)
class Plan:
    arena: Arena
    job: Job
    manifest: Manifest

    def run_in(self, results: Path) -> Run:
        return Run(results / self.manifest.folder_name, self.manifest, self.manifest.digest)


def plan_run(arena: Arena, choice: PolicyChoice) -> Plan:
    """Refuses a policy that cannot serve the arena."""
    settings, cache = arena.settings, arena.cache
    prior = load_prior(choice.prior_path, cache) if choice.prior_path else None
    prior_dbm, prior_digest = (prior.rewards_dbm, prior.digest) if prior else (None, None)
    problem = Problem(
        arms=arena.task.arms,
        horizon=arena.horizon,
        noise_db=settings.told_noise_db,
        codebook=None if settings.task == "handover" else cache.codebook,
        prior_dbm=prior_dbm,
        switch_cost_db=settings.switch_cost_db,
        context_size=arena.task.context_size,
    )
    choice.check(problem, settings.task)
    task_module = type(arena.task).__module__
    metrics = {"static": STATIC_METRICS, "track": METRICS, "handover": METRICS[:-1]}[settings.task]
    file = str(choice.file.path) if choice.file else None
    manifest = Manifest(
        policy=PolicyRecord(
            choice.title, choice.label, dict(choice.values), choice.name, file, prior_digest
        ),
        settings=settings,
        data=cache.summary,
        cache_path=str(cache.path.resolve()),
        links=len(arena.rows),
        links_per_chunk=arena.links_per_chunk,
        checkpoints=checkpoint_steps(arena.horizon, settings.checkpoint),
        metrics=metrics,
        code_digest=code_digest(choice, task_module),
        versions={
            "beamcli": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "numba": numba.__version__,
        },
        requested_at=datetime.now(UTC).isoformat(timespec="microseconds"),
    )
    floor_mw = 0.0 if settings.noise_floor_dbm is None else 10 ** (settings.noise_floor_dbm / 10)
    rules = Rules(
        arena.horizon, settings.repeats, settings.noise_db, floor_mw, settings.switch_cost_db
    )
    job = Job(
        manifest.digest,
        choice,
        task_module,
        problem,
        rules,
        manifest.checkpoints,
        settings.step_ms,
        len(metrics),
    )
    return Plan(arena, job, manifest)
