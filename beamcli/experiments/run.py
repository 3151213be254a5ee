"""`beamcli run`: checking every run of a study, and then simulating and storing each."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from beamcli.dataset.cache import Cache, open_cache
from beamcli.dataset.locations import latest_cache
from beamcli.declarations import with_settings
from beamcli.errors import BeamcliError
from beamcli.experiments.completing import complete, keeps_stored
from beamcli.experiments.config import make_study
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.study import Experiment, Recipe, Study
from beamcli.experiments.workers import Workers
from beamcli.policies.loading.spec import Algo, PolicySpec
from beamcli.provenance.own_code import check_not_edited
from beamcli.results.comparison import compare
from beamcli.results.descriptions import counted
from beamcli.results.store import Run
from beamcli.results.tables import notebook_html, ranking
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
from beamcli.simulator.job import Chunk, Job

# So many plans are kept from checking to simulating. To save memory, others are made again.
_MOST_PLANS_KEPT = 64
_MOST_BYTES_KEPT = 2**28

# One run that a study asks for, with the function that makes its plan.
Request = tuple[Experiment, PolicySpec, Callable[[], RunPlan]]

_logger = logging.getLogger(__name__)


class Runs(list[Run]):
    """The finished runs that `beamcli.run` returns. A notebook shows them as rankings."""

    def __repr__(self) -> str:
        labels = list(dict.fromkeys(run.label for run in self))
        listed = ", ".join([*labels[:4], "..."] if len(labels) > 4 else labels)
        folders = ", ".join(dict.fromkeys(str(run.folder.parent) for run in self))
        return f"<{counted(len(self), 'run')} of {listed}, in {folders}>"

    def _repr_html_(self) -> str:
        return "".join(notebook_html(ranking(comparison)) for comparison in compare(self))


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
        requests = list(_requests(study, stack))
        kept, runs = _build_and_compile(requests, workers), dict[Path, Run]()
        for number, (experiment, _, make_plan) in enumerate(requests):
            plan = kept.pop(number, None) or make_plan()
            finished = complete(plan, experiment, workers, typed_command)
            runs[finished.folder] = finished
    return Runs(runs.values())


def start_workers(execution: ExecutionSettings) -> AbstractContextManager[Workers]:
    if execution.scheduler is None:
        return Workers(execution.workers)
    from beamcli.experiments.cluster import Cluster  # Dask is an optional extra.

    return Cluster(execution.scheduler)


def cache_paths(study: Study) -> list[Path]:
    """Prepare any cache or training set that needs it, and return each experiment's cache path."""
    paths = {}
    for data in study.caches:
        paths[data] = _cache_path(data)
        _logger.info("Using %s", paths[data])
    return [paths[experiment.data] for experiment in study.experiments]


def _cache_path(data: Path | Recipe | None) -> Path:
    if not isinstance(data, Recipe):
        return data or latest_cache()
    from beamcli.dataset.prepare import ensure_cache  # The readers are slow to import.

    return ensure_cache(data.source, data.settings, data.path, tagged=True).path


def _requests(study: Study, stack: ExitStack) -> Iterator[Request]:
    """Yield a request for each run of the study. Each cache is opened only once."""
    paths = cache_paths(study)
    caches = {path: stack.enter_context(open_cache(path)) for path in dict.fromkeys(paths)}
    _refuse_two_versions_of_a_source(caches.values())
    benchmark_of = lru_cache(maxsize=1)(Experiment.benchmark)

    def plan(
        experiment: Experiment, data: Cache, settings: RunSettings, spec: PolicySpec
    ) -> RunPlan:
        benchmark = benchmark_of(experiment, data, settings)
        return RunPlan(benchmark, spec, experiment.execution.allow_overlap)

    for experiment, path in zip(study.experiments, paths, strict=True):
        for settings, spec in product(experiment.settings, experiment.policies):
            yield experiment, spec, partial(plan, experiment, caches[path], settings, spec)


def _refuse_two_versions_of_a_source(caches: Iterable[Cache]) -> None:
    by_origin: dict[str, Cache] = {}
    for cache in caches:
        summary = cache.summary
        origin = repr([summary.location, summary.settings | summary.file_paths])
        twin = by_origin.setdefault(origin, cache)
        if Path(summary.location or "").is_absolute() and twin.summary.digest != summary.digest:
            raise BeamcliError(
                f"{twin.path} and {cache.path} differ, but come from one source with the same "
                "settings, so runs on the second would replace those on the first. Give each "
                "version of the source a name of its own, and prepare it again."
            )


def _build_and_compile(requests: list[Request], workers: Workers) -> dict[int, RunPlan]:
    """Plan, build and compile every run first, so that no error comes after hours of work.

    Return as many of the plans as may be kept in memory, keyed by their index in `requests`.
    """
    kept: dict[int, RunPlan] = {}
    to_compile: dict[str, tuple[Job, Chunk]] = {}
    kept_bytes, written = 0, set[Path]()
    for number, (experiment, spec, make_plan) in enumerate(requests):
        waits = any(path.resolve() in written for path in spec.input_files().values())
        written |= {path.resolve() for path in spec.output_files().values()}
        if waits:  # It reads a file that an earlier run of this study has yet to write.
            continue
        plan, size_bytes = make_plan(), 0
        is_stored = plan.run_in(experiment.results).stored_chunks() == plan.manifest.chunks
        if not (is_stored and keeps_stored(plan, experiment.execution)):
            job = workers.aside(plan.build)
            size_bytes = sum(policy.size_bytes for policy in job.policies)
            sample = plan.chunk_of(plan.benchmark.rows[:1])
            if name := job.code_to_compile(sample):
                to_compile.setdefault(name, (job, sample))
        fits = len(kept) < _MOST_PLANS_KEPT and kept_bytes + size_bytes < _MOST_BYTES_KEPT
        if fits or not kept:
            kept[number], kept_bytes = plan, kept_bytes + size_bytes
    if to_compile:
        workers.compile(list(to_compile.values()))
    return kept
