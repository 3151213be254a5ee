"""Playing a study's runs and storing them. Whatever is already stored is kept."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from beamcli.engine.workers import Workers
from beamcli.instances.cache import open_cache
from beamcli.instances.latest import latest_cache
from beamcli.instances.links import describe
from beamcli.results.manifest import MANIFEST_NAME
from beamcli.results.store import Run, StoredChunk
from beamcli.settings.running import ExecutionSettings
from beamcli.study.config import Recipe, Study, make_study
from beamcli.study.plan import Arena, Plan, plan_run

_logger = logging.getLogger(__name__)


def run(config: Path | str | None = None, **settings: Any) -> list[Run]:
    """Play every run that the config and the keywords describe, and return them finished.

    The keywords are the config's keys, and override it: `run(algo="pr-greedy", horizon=[50, 200])`.
    """
    study = make_study(config, settings)
    results = Path(study.execution.out).expanduser()
    with _workers(study.execution) as workers:
        caches = cache_paths(study)
        # Plan everything first, so that a refusal does not come after hours of work.
        for _ in plans(study, caches):
            pass
        runs = [_finish(plan, results, workers) for plan in plans(study, caches)]
    return list({finished.folder: finished for finished in runs}.values())


def plans(study: Study, caches: list[Path]) -> Iterator[Plan]:
    """Each plan can be used until the next one is asked for."""
    for path in caches:
        with open_cache(path) as cache:
            for settings in study.settings:
                arena = Arena(cache, settings)
                yield from (plan_run(arena, choice) for choice in study.policies)


def _workers(execution: ExecutionSettings) -> AbstractContextManager[Workers]:
    if execution.scheduler is None:
        return Workers(execution.workers)
    from beamcli.engine.cluster import Cluster  # Dask is an optional extra.

    return Cluster(execution.scheduler)


def cache_paths(study: Study) -> list[Path]:
    """The study's caches, prepared where need be."""
    return [_cache_path(dataset) for dataset in study.datasets or [latest_cache()]]


def _cache_path(dataset: Path | Recipe) -> Path:
    if isinstance(dataset, Recipe):
        from beamcli.instances.prepare import ensure_cache  # The readers are slow to import.

        dataset = ensure_cache(dataset.source, dataset.settings, None, tagged=True).path
    _logger.info("Using %s", dataset)
    return dataset


def _finish(plan: Plan, results: Path, workers: Workers) -> Run:
    stored, arena = plan.run_in(results), plan.arena
    if (stored.folder / MANIFEST_NAME).exists():
        Run.open(stored.folder)  # Refuses what a later release wrote.
    waiting, total = stored.chunks_to_play(), plan.manifest.chunks
    if len(waiting) < total:
        _logger.info("%s: reusing %d of %d chunks", stored.folder, total - len(waiting), total)

    chunks = ((number, arena.chunk(arena.chunk_rows(number))) for number in waiting)
    with tqdm(
        desc=stored.label,
        total=plan.manifest.links,
        initial=plan.manifest.links - sum(len(arena.chunk_rows(number)) for number in waiting),
        unit=" links",
        leave=False,
        disable=None,
    ) as progress:
        for number, outcome in workers.play(plan.job, chunks):
            # Not sooner, so that a policy that fails leaves no folder behind.
            if not (stored.folder / MANIFEST_NAME).exists():
                plan.manifest.save(stored.folder)
            rows = arena.chunk_rows(number)
            stored.write_chunk(number, StoredChunk(describe(arena.cache, rows), outcome))
            progress.update(len(rows))
    if waiting or not stored.has_whole_table():
        stored.write_table()
    if _needs_fresh_manifest(stored):
        plan.manifest.save(stored.folder)
    return stored


def _needs_fresh_manifest(stored: Run) -> bool:
    """Reports show the twin last asked for, and `inspect` looks for the cache where it last was."""
    if not (stored.folder / MANIFEST_NAME).exists():
        return True
    saved = Run.open(stored.folder).manifest
    twins = list(stored.folder.parent.glob(f"{stored.manifest.folder_stem}_*"))
    return len(twins) > 1 or saved.cache_path != stored.manifest.cache_path
