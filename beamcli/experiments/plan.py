"""A run's plan: its checks, its manifest and its chunks, all worked out before it is simulated."""

import shutil
import tempfile
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from beamcli.dataset.identity import record_of
from beamcli.dataset.prior import Prior, load_prior
from beamcli.errors import BeamcliError
from beamcli.experiments.trial import pass_trial, try_users_scores
from beamcli.files import beside, digest_of, file_digest, write_bytes
from beamcli.kernels.extensions import JIT
from beamcli.policies.loading.building import BuiltPolicy, build_policy
from beamcli.policies.loading.needs import check_needs
from beamcli.policies.loading.spec import PolicySpec, Spec
from beamcli.provenance.own_code import simulator_digest
from beamcli.provenance.training_record import check_record, records_in
from beamcli.results.manifest import (
    FileRecord,
    ImpairmentRecord,
    Manifest,
    PolicyRecord,
    ScoreRecord,
)
from beamcli.results.store import Run, now
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job

OVERLAP_MARK = {
    "overlap": "It learned from links that it is scored on, or from their close neighbours, so its "
    "scores are too good."
}

_LEAST_SAMPLED_LINKS, _SAMPLED_SHARE = 4, 0.05


class RunPlan:
    """The plan for running one policy on one benchmark.

    Making a plan raises an error if the policy cannot work on the benchmark, or if its training
    data overlaps the scored links and `allow_overlap` is false.

    The policy is built only by `build`. It writes its output files, such as `save=`, into a
    temporary folder, and only `publish_outputs` copies them to where the user asked for them.
    """

    def __init__(self, benchmark: Benchmark, spec: PolicySpec, allow_overlap: bool = False) -> None:
        self.benchmark, self.spec = benchmark, spec
        path = spec.prior_path
        prior = load_prior(path, benchmark.cache, allow_overlap) if path else None
        self._problems = [benchmark.problem(prior, array) for array in range(len(benchmark.arrays))]
        check_needs(spec, self._problems[0], benchmark.settings.task)
        if spec.title == "predictions":
            from beamcli.experiments.predictions import read_predictions  # It imports the readers.

            found = read_predictions(benchmark, spec.values["file"], spec.values["count_from"])
            self._problems = [replace(problem, predictions=found) for problem in self._problems]
        self._job: Job | None = None
        self.groups = benchmark.groups(
            plain=not hasattr(spec.policy_class, "build"),
            batched=bool(getattr(spec.policy_class, "batched", False)),
        )
        files = self._files(prior)
        overlaps = self._learned_files_overlap(allow_overlap) or (prior and prior.overlaps)
        self.manifest = self._manifest(files, OVERLAP_MARK if overlaps else {})
        self.staged_outputs = self._stage_outputs()

    @property
    def specs(self) -> dict[str, Spec]:
        """The policy, the impairment and the user's scores, by their roles in the manifest."""
        specs: dict[str, Spec] = {"algo": self.spec}
        if self.benchmark.impairment:
            specs["impairment"] = self.benchmark.impairment
        return specs | {f"score.{spec.name}": spec for spec in self.benchmark.score_specs}

    def build(self, stop: np.ndarray | None = None) -> Job:
        """Build the policy for each distinct antenna array, and return the job that simulates it.

        A custom policy must first pass `pass_trial`. Another thread can stop that by setting
        `stop[0]`.
        """
        if self._job is None:
            benchmark, built = self.benchmark, list[BuiltPolicy]()
            spec = self.spec.with_files(self.staged_outputs)
            for problem in self._problems:
                build = partial(build_policy, spec, problem)
                on_trial = spec.is_users and not built
                built.append(pass_trial(benchmark, build, stop) if on_trial else build())
            job = benchmark.job(*built)
            try_users_scores(benchmark, job, stop)
            self._job = job
        return self._job

    @property
    def job(self) -> Job:
        return self.build()

    def rows(self, number: int) -> np.ndarray:
        """Return the rows of the cache that are in the chunk with this number."""
        return self.groups[number // self.benchmark.pieces]

    def chunk(self, number: int) -> Chunk:
        return self.chunk_of(self.rows(number), number % self.benchmark.pieces)

    def chunk_of(self, rows: np.ndarray, piece: int = 0) -> Chunk:
        return self.benchmark.chunk(rows, self.job, piece)

    def sample(self, number: int) -> Chunk:
        """Return a chunk cut down to its first few links, whose scores the cut does not change."""
        chunk = self.chunk(number)
        links = min(chunk.links, max(_LEAST_SAMPLED_LINKS, int(_SAMPLED_SHARE * chunk.links)))
        episodes = links * len(chunk.schedule.links) // chunk.links
        return chunk._replace(schedule=chunk.schedule.part(slice(episodes)))

    def run_in(self, results: Path) -> Run:
        """Return this plan's `Run` in the folder `results`, even if it is not stored there yet."""
        return Run.at(results, self.manifest)

    def sources(self) -> dict[str, bytes]:
        """Return the contents of each custom source file, keyed by its path in the run's folder."""
        return {
            f"{source_folder(role)}/{relative}": text
            for role, spec in self.specs.items()
            if spec.code
            for relative, text in spec.code.sources().items()
        }

    def publish_outputs(self) -> None:
        """Copy each file that the policy has written to where the user asked for it."""
        for name, path in self.spec.output_files().items():
            if self.staged_outputs[name].is_file():
                write_bytes(path, self.staged_outputs[name].read_bytes())

    def _stage_outputs(self) -> dict[str, Path]:
        staged = {}
        for name, path in self.spec.output_files().items():
            if len(self._problems) > 1:
                raise BeamcliError(
                    f"{self.spec.title} is built once for each of {len(self._problems)} "
                    f"rotated or calibrated arrays, and {name}= names one file. Prepare each "
                    "station apart with --bs."
                )
            folder = tempfile.mkdtemp()
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            staged[name] = Path(folder, path.name)
        return staged

    def _learned_files_overlap(self, allow_overlap: bool) -> bool:
        """Whether trained weights or a calibration were learned from the scored links or near them.

        Such an overlap raises an error unless `allow_overlap` is true.
        """
        learned = [
            (f"The weights {path}", record)
            for path in self.spec.input_files().values()
            for record in records_in(path)
        ]
        if calibration := self.benchmark.settings.calibration:
            from beamcli.dataset.calibration_file import CalibrationFile  # It imports the readers.

            label = f"The calibration {calibration}"
            learned += [(label, record) for record in CalibrationFile(calibration).records()]
        overlaps = [
            check_record(record, record_of(self.benchmark.cache), label, allow_overlap)
            for label, record in learned
        ]
        return any(overlaps)

    def _files(self, prior: Prior | None) -> dict[str, FileRecord]:
        """Record the path and the digest of every file that the run reads, by its role."""
        cache, calibration = self.benchmark.cache, self.benchmark.settings.calibration
        source = Path(cache.summary.location or "")
        # NumPy arrays and the bundled city have no source path, so the cache's path is recorded.
        found = {
            "cache": (cache.path, cache.summary.digest),
            "source": (source if source.is_absolute() else cache.path, cache.summary.source_digest),
        }
        for name, text in cache.summary.file_paths.items():
            found[name] = Path(text), cache.summary.digest
        if calibration:
            digest = self.benchmark.calibration_digest or ""
            found["calibration"] = beside(Path(), calibration), digest
        known = {("algo", "prior"): prior.digest} if prior else {}
        for role, spec in self.specs.items():
            if spec.file:
                found[role] = spec.file, spec.code_digest
            for name, path in spec.input_files().items():
                try:
                    found[f"{role}.{name}"] = path, known.get((role, name)) or file_digest(path)
                except OSError as error:
                    raise BeamcliError(
                        f"{spec.title}: cannot read {name}={path}: {error.strerror}."
                    ) from error
        return {
            role: FileRecord(str(_place(path)), digest) for role, (path, digest) in found.items()
        }

    def _manifest(self, files: dict[str, FileRecord], marks: dict[str, str]) -> Manifest:
        benchmark, spec, impairment = self.benchmark, self.spec, None
        if given := self.specs.get("impairment"):
            inputs = [files[f"impairment.{name}"].digest for name in given.input_files()]
            digest = digest_of([given.code_digest, inputs])
            impairment = ImpairmentRecord(given.name, _recorded(given, given.changed), digest)
        scores = benchmark.scores
        return Manifest(
            policy=PolicyRecord(
                title=spec.title,
                label=spec.label,
                values=_recorded(spec, spec.values),
                class_name=spec.name,
                file=str(spec.file) if spec.file else None,
            ),
            settings=benchmark.settings,
            data=benchmark.cache.summary,
            cache_path=files["cache"].path,
            links=len(benchmark.rows),
            groups=len(self.groups),
            pieces=benchmark.pieces,
            checkpoints=benchmark.checkpoints,
            metrics=tuple(score.name for score in scores),
            code_digest=spec.code_digest,
            simulator_digest=simulator_digest(),
            compiled=JIT,
            versions={},
            requested_at=now(),
            played_at=now(),
            calibration_digest=benchmark.calibration_digest,
            impairment=impairment,
            user_scores=tuple(
                ScoreRecord(
                    score.name, score.title, score.format, score.higher_is_better, own.code_digest
                )
                for score in scores
                if (own := self.specs.get(f"score.{score.name}"))
            ),
            files=files,
            marks=marks,
        )


def source_folder(role: str) -> str:
    """The folder, within a run's, that holds the user's code of a role such as "impairment"."""
    return "source" if role == "algo" else f"source.{role}"


def _place(path: Path) -> Path:
    """Make `path` absolute. If the file is a symbolic link, such as latest.pt, keep its name."""
    return path.parent.resolve() / path.name


def _recorded(spec: Spec, values: Any) -> dict[str, Any]:
    """Convert settings for run.json: input paths stay as typed, and output paths are left unset."""
    unset = {name: spec.settings[name].default for name in spec.output_files()}
    recorded = {**values, **spec.as_written, **unset}
    if all(type(value) in (bool, int, float, str, NoneType) for value in recorded.values()):
        return recorded
    from pydantic_core import to_jsonable_python  # It is slow to import.

    return to_jsonable_python(recorded, fallback=repr)
