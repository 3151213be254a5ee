"""One run, worked out down to its chunks before anything is played."""

import platform
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path

import numba
import numpy as np

from beamcli import __version__
from beamcli.engine.job import Chunk, Job
from beamcli.errors import BeamcliError
from beamcli.instances.prior import load_prior
from beamcli.policies.loading.building import BuiltPolicy, build_policy
from beamcli.policies.loading.choice import PolicyChoice
from beamcli.policies.loading.needs import check_needs
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import simulator_digest
from beamcli.results.manifest import Manifest, PolicyRecord
from beamcli.results.store import Run
from beamcli.study.arena import Arena
from beamcli.study.trial import pass_trial
from beamcli.tasks.serving import task_refusal

_built_in_digest = cache(fingerprint)


class Plan:
    """Making one refuses a policy that cannot serve the arena.

    A built-in policy is known by its code, and is built only when there is something to play. A
    user's is known only by watching it, so it is built and put through its trial at once.
    """

    def __init__(self, arena: Arena, choice: PolicyChoice, stop: np.ndarray | None = None) -> None:
        self.arena, self.choice = arena, choice
        prior = load_prior(choice.prior_path, arena.cache) if choice.prior_path else None
        self._problem = arena.problem(prior)
        if cause := task_refusal(choice, arena.settings.task):
            raise BeamcliError(
                f"{choice.title} cannot serve --task {arena.settings.task}; {cause}."
            )
        check_needs(choice, self._problem, arena.no_own_beams)
        if choice.file:
            built, code_digest = pass_trial(arena, self._build, stop)
            self.job = Job(arena.setup, built)
        else:
            code_digest = _built_in_digest(choice.policy_class)
        self.groups = arena.groups(plain=bool(choice.file) and self.job.policy.plain)
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self.manifest = Manifest(
            policy=PolicyRecord(
                choice.title,
                choice.label,
                dict(choice.values),
                choice.name,
                str(choice.file) if choice.file else None,
                prior and prior.digest,
                prior and prior.lineage,
            ),
            settings=arena.settings,
            data=arena.cache.summary,
            cache_path=str(arena.cache.path.resolve()),
            links=len(arena.rows),
            groups=len(self.groups),
            pieces=arena.pieces,
            checkpoints=arena.setup.checkpoints,
            metrics=tuple(score.name for score in arena.task.scores(arena.settings)),
            code_digest=code_digest,
            simulator_digest=simulator_digest(),
            compiled=not numba.config.DISABLE_JIT,
            versions={
                "beamcli": __version__,
                "python": platform.python_version(),
                "numpy": np.__version__,
                "numba": numba.__version__,
            },
            requested_at=now,
            played_at=now,
        )

    @cached_property
    def job(self) -> Job:
        return Job(self.arena.setup, self._build())

    def _build(self) -> BuiltPolicy:
        return build_policy(self.choice, self._problem, self.arena.no_own_beams)

    def rows(self, number: int) -> np.ndarray:
        """The cache's rows in that chunk."""
        return self.groups[number // self.arena.pieces]

    def chunk(self, number: int) -> Chunk:
        return self.chunk_of(self.rows(number), number % self.arena.pieces)

    def chunk_of(self, rows: np.ndarray, piece: int = 0) -> Chunk:
        return self.arena.chunk(rows, self.job.policy.probing_beams, piece)

    def run_in(self, results: Path) -> Run:
        return Run(results / self.manifest.folder_name, self.manifest, self.manifest.digest)
