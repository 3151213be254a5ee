"""Playing a study's runs and storing them.

A built-in policy is known by the digest of its code, so its stored chunks are kept. Nothing can
tell all that a user's policy depends on, so it is played afresh.
"""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from beamcli.dataset.cache import open_cache
from beamcli.dataset.links import describe
from beamcli.dataset.locations import latest_cache
from beamcli.declarations import OutputFile, with_settings
from beamcli.experiments.config import Recipe, Study, make_study, with_fresh_imports
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.workers import Workers
from beamcli.kernels.extensions import DEBUG
from beamcli.policies.loading.spec import Algo, PolicySpec
from beamcli.provenance.own_code import check_not_edited
from beamcli.results.manifest import MANIFEST_NAME
from beamcli.results.store import Run, Runs, StoredChunk
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job

# The plans of a larger study are made twice, so as not to hold every policy's tables at once.
_MOST_PLANS_KEPT = 64
_MOST_BYTES_KEPT = 2**28

_logger = logging.getLogger(__name__)


@with_settings(RunSettings, ExecutionSettings, PrepareSettings)
def run(
    config: Path | str | None = None,
    *,
    algo: Algo | Sequence[Algo] | None = None,
    data: Any = None,
    source: Any = None,
    **settings: Any,
) -> Runs:
    """Play policies on a cache, store the runs under `out`, and return them finished.

    config: a TOML study. The keywords are its keys, and override it.
    algo: a policy, as text for --algo ("gp-ucb:optimism=2", "mine.py:Mine"), as a class, or as a
        table of either and its settings, {"name": Mine, "stride": 4}.
    data: a cache, by its path or as `prepare` returned it. By default, the one prepared last.
    source: a scenario to prepare instead, with the settings of `prepare` that are given here.

    A list in place of a value sweeps it, and every list multiplies the runs. Example:

        cache = beamcli.prepare()
        runs = beamcli.run(data=cache, algo=["pr-bayes", "gp-ucb"], horizon=[50, 200], limit=100)
        table = beamcli.load_results(runs)
    """
    named = {"algo": algo, "data": data, "source": source}
    settings |= {key: value for key, value in named.items() if value is not None}
    check_not_edited()
    runs = with_fresh_imports(_run, config, settings, command=uuid.uuid4().hex)
    # Files in several folders are played apart, and a study lists its policies innermost.
    keys = [(each.manifest.cache_path, each.manifest.settings) for each in runs]
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    ordered = sorted(zip(keys, runs, strict=True), key=lambda pair: places[pair[0]])
    return Runs({each.folder: each for _, each in ordered}.values())


def _run(config: Path | str | None, command: str, **settings: Any) -> list[Run]:
    study = make_study(config, settings)
    with start_workers(study.execution) as workers:
        caches = cache_paths(study)
        kept, runs = _rehearse(study, caches, workers, command), []
        for number, (benchmark, spec, execution) in enumerate(pairings(study, caches)):
            plan = kept.pop(number, None)
            # The cache is open anew, and another command may have replaced it meanwhile.
            if plan is None or plan.manifest.data != benchmark.cache.summary:
                plan = RunPlan(benchmark, spec, command)
            plan.benchmark = benchmark
            runs.append(_finish(plan, execution, workers))
    return runs


def pairings(
    study: Study, caches: list[Path]
) -> Iterator[tuple[Benchmark, PolicySpec, ExecutionSettings]]:
    """Each benchmark can be used until one on the next cache is asked for."""
    for experiment, path in zip(study.experiments, caches, strict=True):
        with open_cache(path) as cache:
            for settings in experiment.settings:
                benchmark = Benchmark(cache, settings)
                yield from ((benchmark, spec, experiment.execution) for spec in experiment.policies)


def _rehearse(
    study: Study, caches: list[Path], workers: Workers, command: str
) -> dict[int, RunPlan]:
    """Plan, build and compile every run first, so that no refusal comes after hours of work."""
    kept: dict[int, RunPlan] = {}
    to_compile: dict[str, tuple[Job, Chunk]] = {}
    kept_bytes = 0
    for number, (benchmark, spec, execution) in enumerate(pairings(study, caches)):
        plan = RunPlan(benchmark, spec, command)
        stored, size_bytes = plan.run_in(Path(execution.out).expanduser()), 0
        if (stored.folder / MANIFEST_NAME).exists():
            Run.open(stored.folder)  # Refuses what a later release wrote.
        if not keeps_stored(spec, execution) or stored.stored_chunks() < plan.manifest.chunks:
            workers.aside(plan.build)
            size_bytes, sample = (
                sum(each.size_bytes for each in plan.job.policies),
                plan.chunk_of(benchmark.rows[:1]),
            )
            if name := plan.job.code_to_compile(sample):
                to_compile.setdefault(name, (plan.job, sample))
        if len(kept) < _MOST_PLANS_KEPT and (
            not kept or kept_bytes + size_bytes < _MOST_BYTES_KEPT
        ):
            kept[number], kept_bytes = plan, kept_bytes + size_bytes
    workers.compile(list(to_compile.values()))
    return kept


def start_workers(execution: ExecutionSettings) -> AbstractContextManager[Workers]:
    if execution.scheduler is None:
        return Workers(execution.workers)
    from beamcli.experiments.cluster import Cluster  # Dask is an optional extra.

    return Cluster(execution.scheduler)


def cache_paths(study: Study) -> list[Path]:
    """Each experiment's cache. It and the experiment's training sets are prepared if need be."""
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


def keeps_stored(spec: PolicySpec, execution: ExecutionSettings) -> bool:
    """Whether a finished run of that policy is taken as it is."""
    return not is_forced(spec, execution) and (execution.reuse or not spec.is_users)


def is_forced(spec: PolicySpec, execution: ExecutionSettings) -> bool:
    """A policy that is to write a file, or to be debugged, must play."""
    return execution.force or DEBUG or bool(spec.files(OutputFile))


def _finish(plan: RunPlan, execution: ExecutionSettings, workers: Workers) -> Run:
    stored = plan.run_in(Path(execution.out).expanduser())
    with stored.playing():
        if waiting := _chunks_to_play(plan, stored, execution, workers):
            _play(plan, stored, waiting, workers)
        return stored.finish()


def _chunks_to_play(
    plan: RunPlan, stored: Run, execution: ExecutionSettings, workers: Workers
) -> list[int]:
    everything = list(range(plan.manifest.chunks))
    waiting = everything if is_forced(plan.spec, execution) else stored.chunks_to_play()
    kept = sorted({*everything} - {*waiting})
    if kept and plan.spec.is_users:
        if not waiting and not execution.reuse:
            _logger.info(
                "%s is played afresh, as your own policies are. If nothing has changed, --reuse "
                "keeps its stored run.",
                stored.label,
            )
            return everything
        if waiting and not _replays_exactly(plan, stored, kept, workers):
            _logger.info("%s no longer plays as it did, so its run starts anew.", stored.label)
            return everything
    if kept:
        _logger.info("%s: reusing %d of %d chunks", stored.folder, len(kept), len(everything))
    return waiting


def _replays_exactly(plan: RunPlan, stored: Run, numbers: list[int], workers: Workers) -> bool:
    """Whether a sample of links from each of these chunks scores what is stored for it."""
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
        for number, outcome in workers.play(workers.aside(plan.build), samples(), len(numbers))
    )


def _play(plan: RunPlan, stored: Run, waiting: list[int], workers: Workers) -> None:
    job, all_links = workers.aside(plan.build), plan.manifest.links * plan.manifest.pieces
    with tqdm(
        desc=stored.label,
        total=all_links,
        initial=all_links - sum(len(plan.rows(number)) for number in waiting),
        unit=" links",
        leave=False,
        disable=None,
    ) as progress:
        chunks = ((number, plan.chunk(number)) for number in waiting)
        for count, (number, outcome) in enumerate(workers.play(job, chunks, len(waiting))):
            # Not sooner, so that a policy that fails at once leaves the stored run as it was.
            if count == 0:
                stored.begin(job.policy.code.sources() if job.policy.code else {}, waiting)
            rows = plan.rows(number)
            stored.write_chunk(number, StoredChunk(describe(plan.benchmark.cache, rows), outcome))
            progress.update(len(rows))
