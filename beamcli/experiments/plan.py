"""One run, worked out down to its chunks before anything is played."""

import platform
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from beamcli import __version__
from beamcli.dataset.prior import load_prior
from beamcli.declarations import OutputFile
from beamcli.experiments.trial import pass_trial
from beamcli.kernels.extensions import JIT
from beamcli.policies.loading.building import BuiltPolicy, build_policy
from beamcli.policies.loading.needs import check_needs
from beamcli.policies.loading.spec import PolicySpec
from beamcli.provenance.own_code import simulator_digest
from beamcli.results.manifest import Manifest, PolicyRecord
from beamcli.results.store import Run
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job

_LEAST_SAMPLED_LINKS, _SAMPLED_SHARE = 4, 0.05
# Reusing a run does not import Numba.
_numba_version = cache(partial(version, "numba"))


class RunPlan:
    """Making one refuses a policy that cannot serve the benchmark, and builds nothing yet.

    `command` is the same for all the runs that one command plays.
    """

    def __init__(self, benchmark: Benchmark, spec: PolicySpec, command: str = "") -> None:
        self.benchmark, self.spec = benchmark, spec
        prior = load_prior(spec.prior_path, benchmark.cache) if spec.prior_path else None
        self._problems = [benchmark.problem(prior, array) for array in range(len(benchmark.arrays))]
        check_needs(spec, self._problems[0], benchmark.no_own_beams, benchmark.settings.task)
        if spec.title == "predictions":
            from beamcli.experiments.predictions import read_predictions  # It imports the readers.

            found = read_predictions(benchmark, spec.values["file"], spec.values["count_from"])
            self._problems = [replace(problem, predictions=found) for problem in self._problems]
        self._job: Job | None = None
        self.groups = benchmark.groups(
            plain=not hasattr(spec.policy_class, "build"),
            batched=bool(getattr(spec.policy_class, "batched", False)),
        )
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self.manifest = Manifest(
            policy=PolicyRecord(
                spec.title,
                spec.label,
                {
                    **spec.values,
                    **{name: spec.settings[name].default for name in spec.files(OutputFile)},
                },
                spec.name,
                str(spec.file) if spec.file else None,
                prior and prior.digest,
                prior and prior.lineage,
            ),
            settings=benchmark.settings,
            data=benchmark.cache.summary,
            cache_path=str(benchmark.cache.path.resolve()),
            links=len(benchmark.rows),
            groups=len(self.groups),
            pieces=benchmark.pieces,
            checkpoints=benchmark.checkpoints,
            metrics=tuple(score.name for score in benchmark.task.scores(benchmark.settings)),
            code_digest=spec.code_digest,
            simulator_digest=simulator_digest(),
            compiled=JIT,
            versions={
                "beamcli": __version__,
                "python": platform.python_version(),
                "numpy": np.__version__,
                "numba": _numba_version(),
            },
            requested_at=now,
            played_at=now,
            command=command,
            calibration_digest=benchmark.calibration_digest,
        )

    def build(self, stop: np.ndarray | None = None) -> Job:
        """Build the policy once per array. A user's passes a trial, which `stop[0]` interrupts."""
        if self._job is None:
            benchmark, built = self.benchmark, list[BuiltPolicy]()
            for problem in self._problems:
                build = partial(build_policy, self.spec, problem, benchmark.no_own_beams)
                on_trial = self.spec.is_users and not built
                built.append(pass_trial(benchmark, build, stop) if on_trial else build())
            self._job = benchmark.job(*built)
        return self._job

    @property
    def job(self) -> Job:
        return self.build()

    def rows(self, number: int) -> np.ndarray:
        """The cache's rows in that chunk."""
        return self.groups[number // self.benchmark.pieces]

    def chunk(self, number: int) -> Chunk:
        return self.chunk_of(self.rows(number), number % self.benchmark.pieces)

    def chunk_of(self, rows: np.ndarray, piece: int = 0) -> Chunk:
        return self.benchmark.chunk(rows, self.job, piece)

    def sample(self, number: int) -> Chunk:
        """The first few links of that chunk, which play in it exactly as they do here."""
        chunk = self.chunk(number)
        links = min(chunk.links, max(_LEAST_SAMPLED_LINKS, int(_SAMPLED_SHARE * chunk.links)))
        episodes = links * len(chunk.schedule.links) // chunk.links
        return chunk._replace(schedule=chunk.schedule.part(slice(episodes)))

    def run_in(self, results: Path) -> Run:
        return Run.at(results, self.manifest)
