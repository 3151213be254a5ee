"""`run --dry-run`: a study's time and disk space, estimated from a short trial of each run.

It writes only to a temporary folder.
"""

import math
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.cores import usable_cores
from beamcli.dataset.cache import open_cache
from beamcli.dataset.locations import latest_cache
from beamcli.dataset.prepare import Prepared, preview_cache
from beamcli.experiments.completing import is_forced, keeps_stored
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.study import Experiment, Recipe, Study
from beamcli.simulator.job import BATCHED_EPISODES
from beamcli.simulator.totals import MOST_CURVE_POINTS, TRACE_BYTES_PER_READING

_TRIAL_STEPS = 20_000
# A probe costs about as much as this many steps of the other tasks.
_STEPS_PER_PROBE = 8
# The usual sizes of a number in regret.csv, a link's details, and a chunk's fixed parts.
_TABLE_BYTES_PER_VALUE = 9
_LINK_BYTES = 50
_CHUNK_BYTES = 20_000


class Forecast(NamedTuple):
    """The estimated cost of finishing a run or of preparing a cache. `seconds` is wall time."""

    scenario: str
    what: str
    settings: dict[str, Any]
    links: int
    seconds: float
    disk_bytes: float
    share_done: float


def forecast(study: Study) -> Iterator[Forecast]:
    """Yield a forecast for each cache that is still to be prepared, and then for each run."""
    study.check_outputs()
    # A dry run must write no cache and no weights. `previews` holds a temporary file for each
    # cache, and `stand_ins` holds one for each file of weights.
    previews: dict[Any, tuple[Path, float]] = {}
    stand_ins: dict[str, Path] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in study.caches:
            if isinstance(recipe, Recipe):
                started, folder = time.perf_counter(), Path(tempfile.mkdtemp(dir=scratch))
                preview, scale = preview_cache(recipe.source, recipe.settings, folder, recipe.path)
                previews[recipe], stand_ins[str(recipe.path)] = (preview.path, scale), preview.path
                if not preview.reused:
                    yield _forecast_cache(preview, time.perf_counter() - started, scale)
        for experiment in study.experiments:
            path, scale = previews.get(experiment.data) or (experiment.data or latest_cache(), 1.0)
            with open_cache(path) as cache:  # type: ignore[arg-type]
                for settings in experiment.settings:
                    benchmark = experiment.benchmark(cache, settings)
                    for spec in experiment.policies:
                        spec = spec.with_paths(Path(), stand_ins.get)
                        plan = RunPlan(benchmark, spec, experiment.execution.allow_overlap)
                        yield _forecast_run(plan, experiment, scale)
                        for name, staged in plan.staged_outputs.items():
                            kept = Path(shutil.move(str(staged.parent), scratch))
                            stand_ins[str(spec.values[name])] = kept / staged.name


def _forecast_cache(preview: Prepared, seconds: float, scale: float) -> Forecast:
    """Estimate the cost of a cache from a small preview. `scale` is full size / preview size."""
    summary, size_bytes = preview.summary, preview.path.stat().st_size
    costs = round(summary.links * scale), seconds * scale, size_bytes * scale
    return Forecast(summary.scenario, "prepare", summary.changed_settings, *costs, share_done=0)


def _forecast_run(plan: RunPlan, experiment: Experiment, scale: float) -> Forecast:
    """Estimate a run's cost. The plan may use a preview cache: `scale` is full size / its size."""
    manifest, benchmark, execution = plan.manifest, plan.benchmark, experiment.execution
    links = round(len(benchmark.task.rows) * scale)
    links = min(links, benchmark.settings.limit or links)
    done = plan.run_in(experiment.results).stored_chunks() / manifest.chunks
    if is_forced(plan.spec, execution) or (done == 1 and not keeps_stored(plan, execution)):
        done = 0.0
    # A network takes as long to run whether or not it is trained, so the trial hardly trains it.
    if not plan.spec.is_users and "training_seed" in plan.spec.values:
        plan.spec = replace(plan.spec, values={**plan.spec.values, "steps": 1})
    seconds = _episode_seconds(plan) * links * manifest.settings.repeats if done < 1 else 0.0
    chunks = math.ceil(links * manifest.chunks / manifest.links)
    stored_bytes = 4 * len(manifest.checkpoints) * manifest.pieces
    per_link = len(manifest.metrics) * (stored_bytes + _TABLE_BYTES_PER_VALUE)
    if manifest.settings.trace:
        per_link += manifest.settings.repeats * benchmark.readings * TRACE_BYTES_PER_READING
    per_chunk = _CHUNK_BYTES + 24 * min(manifest.horizon, MOST_CURVE_POINTS)
    return Forecast(
        manifest.data.scenario,
        manifest.policy.label,
        manifest.data.changed_settings | manifest.settings.changed(),
        links,
        (1 - done) * seconds / min(chunks, execution.workers or usable_cores()),
        (1 - done) * (links * (per_link + _LINK_BYTES) + chunks * per_chunk),
        done,
    )


def _episode_seconds(plan: RunPlan) -> float:
    """The CPU time of one episode, measured on links that are spread over the cache."""
    benchmark = plan.benchmark
    steps = _TRIAL_STEPS // _STEPS_PER_PROBE if benchmark.task.slow_steps else _TRIAL_STEPS
    episodes = max(1, steps // max(1, benchmark.readings))
    if plan.job.policy.batched:
        episodes = max(episodes, BATCHED_EPISODES // 4)
    links = math.ceil(episodes * benchmark.pieces / benchmark.settings.repeats)
    links = min(links, len(plan.groups[0]))
    rows = plan.groups[0] if benchmark.task.lifelong else benchmark.rows
    chunk = plan.chunk_of(rows[:: max(1, len(rows) // links)][:links])
    schedule = chunk.schedule.part(slice(episodes))
    return plan.job.play(chunk._replace(schedule=schedule)).cpu_seconds / len(schedule.links)
