"""Playing a study's runs and storing them. Whatever is already stored, and still right, is kept."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tqdm import tqdm

from beamcli.dataset.cache import open_cache
from beamcli.dataset.latest import latest_cache
from beamcli.dataset.links import describe
from beamcli.experiments.config import Recipe, Study, make_study
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.workers import Workers
from beamcli.policies.loading.spec import PolicySpec
from beamcli.policies.loading.user_files import file_digest
from beamcli.provenance.own_code import check_not_edited
from beamcli.results.manifest import MANIFEST_NAME, Manifest
from beamcli.results.store import Run, StoredChunk
from beamcli.settings.running import ExecutionSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job

# The plans of a larger study are made twice, so as not to hold every policy's tables at once.
_MOST_PLANS_KEPT = 64
_MOST_BYTES_KEPT = 2**28

_logger = logging.getLogger(__name__)


def run(config: Path | str | None = None, **settings: Any) -> list[Run]:
    """Play every run that the config and the keywords describe, and return them finished.

    The keywords are the config's keys, and override it: `run(algo="pr-greedy", horizon=[50, 200])`.
    """
    check_not_edited()
    study = make_study(config, settings)
    results, force = Path(study.execution.out).expanduser(), study.execution.force
    with start_workers(study.execution) as workers:
        caches = cache_paths(study)
        kept = _rehearse(study, caches, workers)
        runs = []
        for number, (benchmark, choice) in enumerate(pairings(study, caches)):
            plan = kept.pop(number, None)
            # The cache is open anew, and another command may have replaced it meanwhile.
            if plan is None or plan.manifest.data != benchmark.cache.summary:
                plan = workers.aside(RunPlan, benchmark, choice)
            plan.benchmark = benchmark
            runs.append(_finish(plan, plan.run_in(results), workers, force))
    return list({finished.folder: finished for finished in runs}.values())


def pairings(study: Study, caches: list[Path]) -> Iterator[tuple[Benchmark, PolicySpec]]:
    """Each benchmark can be used until one on the next cache is asked for."""
    for path in caches:
        with open_cache(path) as cache:
            for settings in study.settings:
                benchmark = Benchmark(cache, settings)
                yield from ((benchmark, choice) for choice in study.policies)


def _rehearse(study: Study, caches: list[Path], workers: Workers) -> dict[int, RunPlan]:
    """Plan, build and compile every run first, so that no refusal comes after hours of work."""
    kept: dict[int, RunPlan] = {}
    to_compile: dict[str, tuple[Job, Chunk]] = {}
    results, kept_bytes = Path(study.execution.out).expanduser(), 0
    for number, (benchmark, choice) in enumerate(pairings(study, caches)):
        plan = workers.aside(RunPlan, benchmark, choice)
        stored, size_bytes = plan.run_in(results), 0
        if (stored.folder / MANIFEST_NAME).exists():
            Run.open(stored.folder)  # Refuses what a later release wrote.
        if study.execution.force or choice.file or stored.stored_chunks() < plan.manifest.chunks:
            size_bytes, sample = plan.job.policy.size_bytes, plan.chunk_of(benchmark.rows[:1])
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
    """The study's caches, prepared where need be."""
    return [_cache_path(dataset) for dataset in study.datasets or [latest_cache()]]


def _cache_path(dataset: Path | Recipe) -> Path:
    if isinstance(dataset, Recipe):
        from beamcli.dataset.prepare import ensure_cache  # The readers are slow to import.

        dataset = ensure_cache(dataset.source, dataset.settings, None, tagged=True).path
    _logger.info("Using %s", dataset)
    return dataset


def _finish(plan: RunPlan, stored: Run, workers: Workers, force: bool) -> Run:
    total, code = plan.manifest.chunks, plan.job.policy.code if plan.choice.file else None
    tried = set(code.opened_digests().values()) if code else set()

    def unchanged(file: str, digest: str) -> bool:
        return digest in tried or file_digest(file) == digest

    present = {number for number in range(total) if stored.chunk_path(number).exists()}
    waiting = list(range(total)) if force else stored.chunks_to_play(unchanged)
    outdated = [number for number in waiting if number in present]
    if len(waiting) < total:
        _logger.info("%s: reusing %d of %d chunks", stored.folder, total - len(waiting), total)
    stored = replace(stored, manifest=_with_history(stored, len(waiting)))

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
        outcomes = workers.play(plan.job, chunks, len(waiting)) if waiting else ()
        for count, (number, outcome) in enumerate(outcomes):
            # Not sooner, so that a policy that fails at once leaves no folder behind.
            if count == 0:
                stored.begin(code.sources() if code else {}, outdated)
            rows = plan.rows(number)
            stored.write_chunk(number, StoredChunk(describe(plan.benchmark.cache, rows), outcome))
            progress.update(len(rows))
    if waiting or not stored.has_whole_table():
        stored.write_table()
    if not waiting:
        # Reports go by what was last asked for, and `inspect` by where the cache last was.
        stored.manifest.save(stored.folder)
    return stored


def _with_history(stored: Run, waiting: int) -> Manifest:
    """The run's manifest, keeping the date and the versions of whatever is reused."""
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    manifest = replace(stored.manifest, requested_at=now)
    if waiting == manifest.chunks or not (stored.folder / MANIFEST_NAME).exists():
        return manifest
    before = Run.open(stored.folder).manifest
    if not waiting:
        return replace(manifest, versions=before.versions, played_at=before.played_at)
    versions = {
        name: ", ".join(dict.fromkeys([*before.versions.get(name, version).split(", "), version]))
        for name, version in manifest.versions.items()
    }
    return replace(manifest, versions=versions)
