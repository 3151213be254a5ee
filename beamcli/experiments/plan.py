"""One run, worked out down to its chunks before anything is played."""

import platform
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path

import numba
import numpy as np

from beamcli import __version__
from beamcli.dataset.prior import load_prior
from beamcli.experiments.trial import pass_trial
from beamcli.policies.loading.building import BuiltPolicy, build_policy
from beamcli.policies.loading.needs import check_needs
from beamcli.policies.loading.spec import PolicySpec
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import simulator_digest
from beamcli.results.manifest import Manifest, PolicyRecord
from beamcli.results.store import Run
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job

_built_in_digest = cache(fingerprint)


class RunPlan:
    """Making one refuses a policy that cannot serve the benchmark.

    A built-in policy is known by its code, and is built only when there is something to play. A
    user's is known only by watching it, so it is built and put through its trial at once.
    """

    def __init__(
        self, benchmark: Benchmark, choice: PolicySpec, stop: np.ndarray | None = None
    ) -> None:
        self.benchmark, self.choice = benchmark, choice
        prior = load_prior(choice.prior_path, benchmark.cache) if choice.prior_path else None
        self._problem = benchmark.problem(prior)
        check_needs(choice, self._problem, benchmark.no_own_beams, benchmark.settings.task)
        if choice.file:
            built, code_digest = pass_trial(benchmark, self._build, stop)
            self.job = Job(benchmark.setup, built)
        else:
            code_digest = _built_in_digest(choice.policy_class)
        self.groups = benchmark.groups(plain=bool(choice.file) and self.job.policy.plain)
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
            settings=benchmark.settings,
            data=benchmark.cache.summary,
            cache_path=str(benchmark.cache.path.resolve()),
            links=len(benchmark.rows),
            groups=len(self.groups),
            pieces=benchmark.pieces,
            checkpoints=benchmark.setup.checkpoints,
            metrics=tuple(score.name for score in benchmark.task.scores(benchmark.settings)),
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
        return Job(self.benchmark.setup, self._build())

    def _build(self) -> BuiltPolicy:
        return build_policy(self.choice, self._problem, self.benchmark.no_own_beams)

    def rows(self, number: int) -> np.ndarray:
        """The cache's rows in that chunk."""
        return self.groups[number // self.benchmark.pieces]

    def chunk(self, number: int) -> Chunk:
        return self.chunk_of(self.rows(number), number % self.benchmark.pieces)

    def chunk_of(self, rows: np.ndarray, piece: int = 0) -> Chunk:
        return self.benchmark.chunk(rows, self.job.policy.probing_beams, piece)

    def run_in(self, results: Path) -> Run:
        return Run(results / self.manifest.folder_name, self.manifest, self.manifest.digest)
