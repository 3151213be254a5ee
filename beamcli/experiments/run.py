"""`beamcli run`: checking every run of a study, and then simulating and storing each."""

import logging
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from beamcli import __version__
from beamcli.dataset.cache import Cache, open_cache
from beamcli.dataset.links import describe
from beamcli.dataset.locations import latest_cache
from beamcli.declarations import with_settings
from beamcli.errors import BeamcliError
from beamcli.experiments.config import Experiment, Recipe, Study, make_study
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.workers import Workers
from beamcli.kernels.extensions import DEBUG
from beamcli.policies.loading.spec import Algo, PolicySpec
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import check_not_edited
from beamcli.results.comparison import compare
from beamcli.results.store import Run, StoredChunk
from beamcli.results.tables import rankings_html
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job

# A larger study makes its later plans twice, so as not to hold every policy's tables at once.
_MOST_PLANS_KEPT = 64
_MOST_BYTES_KEPT = 2**28
# run.json records the version of each of these that is loaded once the policy has been built.
_LIBRARIES = ("numpy", "numba", "scipy", "torch", "jax", "tensorflow", "sklearn")

_logger = logging.getLogger(__name__)


class Runs(list[Run]):
    """The finished runs that `beamcli.run` returns. A notebook shows them as rankings."""

    def __repr__(self) -> str:
        labels = list(dict.fromkeys(run.label for run in self))
        listed = ", ".join([*labels[:4], "..."] if len(labels) > 4 else labels)
        folders = ", ".join(dict.fromkeys(str(run.folder.parent) for run in self))
        return f"<{len(self)} {'run' if len(self) == 1 else 'runs'} of {listed}, in {folders}>"

    def _repr_html_(self) -> str:
        return rankings_html(compare(self))


@with_settings(RunSettings, ExecutionSettings, PrepareSettings)
def run(
    config: Path | str | None = None,
    *,
    algo: Algo | Sequence[Algo] | None = None,
    data: Any = None,
    source: Any = None,
    score: Any = None,
    **settings: Any,
) -> Runs:
    """Simulate policies on a cache, store the runs under `out`, and return them.

    config: a TOML file. The keywords are its keys, and override it.
    algo: a policy, as text for --algo ("gp-ucb:optimism=2", "mine.py:Mine"), as a class, or as a
        table of either and its settings, {"name": Mine, "stride": 4}.
    data: a cache, by its path or as `prepare` returned it. By default, the one prepared last.
    source: a scenario to prepare instead, with the settings of `prepare` that are given here.
    score: your own score, as a function of `episodes` or as "FILE.py:NAME", or a list of them.

    A list in place of a value varies that setting, and every list multiplies the runs. Example:

        cache = beamcli.prepare()
        runs = beamcli.run(data=cache, algo=["pr-bayes", "gp-ucb"], horizon=[50, 200], limit=100)
        table = beamcli.load_results(runs)
    """
    named = {"algo": algo, "data": data, "source": source, "score": score}
    settings |= {key: value for key, value in named.items() if value is not None}
    arguments = [repr(str(config))] if config else []
    arguments += [f"{key}={value!r}" for key, value in settings.items()]
    return run_study(make_study(config, settings), f"beamcli.run({', '.join(arguments)})")


def run_study(study: Study, typed_command: str) -> Runs:
    """Run a study. `typed_command` is recorded in each run that is simulated."""
    check_not_edited()
    study.check_outputs()
    with start_workers(study.execution) as workers, ExitStack() as stack:
        planner = _Planner(stack)
        requests = list(_requests(study, cache_paths(study), planner))
        kept, runs = _rehearse(requests, planner, workers), dict[Path, Run]()
        for number, request in enumerate(requests):
            plan = kept.pop(number, None) or planner.plan(request)
            finished = _finish(plan, request.experiment, workers, typed_command)
            runs[finished.folder] = finished
    return Runs(runs.values())


def start_workers(execution: ExecutionSettings) -> AbstractContextManager[Workers]:
    if execution.scheduler is None:
        return Workers(execution.workers)
    from beamcli.experiments.cluster import Cluster  # Dask is an optional extra.

    return Cluster(execution.scheduler)


def cache_paths(study: Study) -> list[Path]:
    """The path of each experiment's cache. It and any training set are prepared if need be."""
    paths: dict[Path | Recipe | None, Path] = {}
    for experiment in study.experiments:
        for data in (*experiment.training_sets, experiment.data):
            if data not in paths:
                paths[data] = _cache_path(data)
                _logger.info("Using %s", paths[data])
    return [paths[experiment.data] for experiment in study.experiments]


def _cache_path(data: Path | Recipe | None) -> Path:
    if not isinstance(data, Recipe):
        return data or latest_cache()
    from beamcli.dataset.prepare import ensure_cache  # The readers are slow to import.

    return ensure_cache(data.source, data.settings, data.path, tagged=True).path


def is_forced(spec: PolicySpec, execution: ExecutionSettings) -> bool:
    """Whether no stored chunk may serve: under --force, to write a file, or to be debugged."""
    return execution.force or DEBUG or bool(spec.output_files())


def keeps_stored(plan: RunPlan, execution: ExecutionSettings) -> bool:
    """Whether a finished run is reused. No digest can cover all that a user's code depends on."""
    return not is_forced(plan.spec, execution) and (execution.reuse or not _has_users_code(plan))


def _has_users_code(plan: RunPlan) -> bool:
    return any(spec.is_users for spec in plan.specs.values())


class _Request(NamedTuple):
    """One run that a study asks for."""

    experiment: Experiment
    cache: Cache
    settings: RunSettings
    spec: PolicySpec


class _Planner:
    """Makes plans. It opens each cache once, and consecutive plans share their benchmark."""

    def __init__(self, stack: ExitStack) -> None:
        self.open = cache(lambda path: stack.enter_context(open_cache(path)))
        self._benchmark = lru_cache(maxsize=1)(Experiment.benchmark)

    def plan(self, request: _Request) -> RunPlan:
        experiment = request.experiment
        benchmark: Benchmark = self._benchmark(experiment, request.cache, request.settings)
        return RunPlan(benchmark, request.spec, experiment.execution.allow_overlap)


def _requests(study: Study, paths: list[Path], planner: _Planner) -> Iterator[_Request]:
    by_origin: dict[str, Cache] = {}
    for experiment, path in zip(study.experiments, paths, strict=True):
        opened = planner.open(path)
        summary = opened.summary
        if Path(summary.location or "").is_absolute():
            twin = by_origin.setdefault(repr([summary.location, summary.settings]), opened)
            if twin.summary.digest != summary.digest:
                raise BeamcliError(
                    f"{twin.path} and {path} differ, but come from one source with the same "
                    "settings, so runs on the second would replace those on the first. Give each "
                    "version of the source a name of its own, and prepare it again."
                )
        for settings in experiment.settings:
            yield from (
                _Request(experiment, opened, settings, spec) for spec in experiment.policies
            )


def _rehearse(requests: list[_Request], planner: _Planner, workers: Workers) -> dict[int, RunPlan]:
    """Plan, build and compile every run first, so that no refusal comes after hours of work."""
    kept: dict[int, RunPlan] = {}
    to_compile: dict[str, tuple[Job, Chunk]] = {}
    kept_bytes, written = 0, set[Path]()
    for number, request in enumerate(requests):
        spec, execution = request.spec, request.experiment.execution
        waits = any(path.resolve() in written for path in spec.input_files().values())
        written |= {path.resolve() for path in spec.output_files().values()}
        if waits:  # It reads a file that an earlier run of this study has yet to write.
            continue
        plan, size_bytes = planner.plan(request), 0
        stored = plan.run_in(request.experiment.results)
        if not keeps_stored(plan, execution) or stored.stored_chunks() < plan.manifest.chunks:
            job = workers.aside(plan.build)
            size_bytes = sum(policy.size_bytes for policy in job.policies)
            sample = plan.chunk_of(plan.benchmark.rows[:1])
            if name := job.code_to_compile(sample):
                to_compile.setdefault(name, (job, sample))
        fits = len(kept) < _MOST_PLANS_KEPT and kept_bytes + size_bytes < _MOST_BYTES_KEPT
        if fits or not kept:
            kept[number], kept_bytes = plan, kept_bytes + size_bytes
    workers.compile(list(to_compile.values()))
    return kept


def _finish(plan: RunPlan, experiment: Experiment, workers: Workers, typed_command: str) -> Run:
    """Simulate whatever the stored run lacks, and then write its table and its output files."""
    stored, execution = plan.run_in(experiment.results), experiment.execution
    with stored.playing():
        forced = is_forced(plan.spec, execution)
        waiting = list(range(plan.manifest.chunks)) if forced else stored.chunks_to_play()
        if waiting or not keeps_stored(plan, execution):
            workers.aside(plan.build)
            manifest = replace(
                stored.manifest,
                versions=_versions(),
                typed_command=typed_command,
                trained_digest=_trained_digest(plan),
            )
            stored = replace(stored, manifest=manifest)
            _simulate(plan, stored, _chunks_to_simulate(plan, stored, waiting, workers), workers)
        else:
            _logger.info("%s: reusing %d of %d chunks", stored.folder, *[plan.manifest.chunks] * 2)
        finished = stored.finish()
        plan.publish_outputs()
    return finished


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"beamcli": __version__, "python": platform.python_version()} | {
        name: str(version) for name, version in loaded.items() if version
    }


def _trained_digest(plan: RunPlan) -> str | None:
    """Training rounds differently on another processor, so it can give another network there."""
    if plan.spec.is_users or not plan.spec.prior_path or plan.manifest.chunks == 1:
        return None
    return fingerprint([policy.state for policy in plan.job.policies])


def _chunks_to_simulate(
    plan: RunPlan, stored: Run, waiting: list[int], workers: Workers
) -> list[int]:
    """The `waiting` chunks, or all chunks if those that are stored might be of another policy."""
    everything = list(range(plan.manifest.chunks))
    kept, before = sorted({*everything} - {*waiting}), stored.stored_manifest()
    if not kept:
        return everything
    if not waiting:
        _logger.info(
            "%s is simulated again, because it runs code of yours. If nothing has changed, "
            "--reuse keeps its stored run.",
            stored.label,
        )
        return everything
    same_model = before is None or before.trained_digest == stored.manifest.trained_digest
    if not same_model or (_has_users_code(plan) and not _replays(plan, stored, kept, workers)):
        _logger.info("%s no longer behaves as it did, so its run starts anew.", stored.label)
        return everything
    _logger.info("%s: reusing %d of %d chunks", stored.folder, len(kept), len(everything))
    return waiting


def _replays(plan: RunPlan, stored: Run, numbers: list[int], workers: Workers) -> bool:
    """Whether a sample of links from each of these chunks scores exactly what is stored."""
    links = {}

    def samples() -> Iterator[tuple[int, Chunk]]:
        for number in numbers:
            sample = plan.sample(number)
            links[number] = sample.schedule.links
            yield number, sample

    return all(
        np.array_equal(
            outcome.means[links[number]],
            stored.read_chunk(number).outcome.means[links[number]],
            equal_nan=True,
        )
        for number, outcome in workers.play(plan.job, samples(), len(numbers))
    )


def _simulate(plan: RunPlan, stored: Run, waiting: list[int], workers: Workers) -> None:
    all_links = plan.manifest.links * plan.manifest.pieces
    with tqdm(
        desc=stored.label,
        total=all_links,
        initial=all_links - sum(len(plan.rows(number)) for number in waiting),
        unit=" links",
        leave=False,
        disable=None,
    ) as progress:
        chunks = ((number, plan.chunk(number)) for number in waiting)
        for count, (number, outcome) in enumerate(workers.play(plan.job, chunks, len(waiting))):
            # Only now, so that a policy that fails at once leaves the stored run as it was.
            if count == 0:
                stored.begin(plan.sources(), waiting)
            rows = plan.rows(number)
            stored.write_chunk(number, StoredChunk(describe(plan.benchmark.cache, rows), outcome))
            progress.update(len(rows))
