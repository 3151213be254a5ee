"""What a study would cost, from a short timed trial of each run. Nothing is kept."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.cores import usable_cores
from beamcli.dataset.locations import latest_cache
from beamcli.dataset.prepare import Prepared, preview_cache
from beamcli.experiments.config import Recipe, Study, make_study, with_fresh_imports
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.run import is_forced, keeps_stored, pairings
from beamcli.simulator.job import BATCHED_EPISODES
from beamcli.simulator.totals import MOST_CURVE_POINTS, TRACE_BYTES_PER_READING

_TRIAL_STEPS = 20_000
_TABLE_BYTES_PER_VALUE = 9
_LINK_BYTES = 50
_CHUNK_BYTES = 20_000


class Forecast(NamedTuple):
    """A run or a cache still to make. `seconds` is wall time on the given workers."""

    scenario: str
    what: str
    settings: dict[str, Any]
    links: int
    seconds: float
    disk_bytes: float
    share_done: float


def forecast(config: Path | str | None = None, **settings: Any) -> list[Forecast]:
    return with_fresh_imports(_forecast, config, settings)


def _forecast(config: Path | str | None, **settings: Any) -> Iterator[Forecast]:
    study = make_study(config, settings)
    previews: dict[Recipe, tuple[Path, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for experiment in study.experiments:
            for recipe in (*experiment.training_sets, experiment.data):
                if isinstance(recipe, Recipe) and recipe not in previews:
                    started, folder = time.perf_counter(), Path(scratch, str(len(previews)))
                    preview, scale = preview_cache(recipe.source, recipe.settings, folder)
                    previews[recipe] = preview.path, scale
                    if not preview.reused:
                        yield _forecast_cache(preview, time.perf_counter() - started, scale)
            data = experiment.data or latest_cache()
            path, scale = previews[data] if isinstance(data, Recipe) else (data, 1.0)
            stand_ins = {
                str(recipe.path): previews[recipe][0] for recipe in experiment.training_sets
            }
            policies = [spec.with_paths(Path(), stand_ins.get) for spec in experiment.policies]
            alone = Study([replace(experiment, policies=policies)])
            for benchmark, spec, _ in pairings(alone, [path]):
                yield _forecast_run(RunPlan(benchmark, spec), alone, scale)


def _forecast_cache(preview: Prepared, seconds: float, scale: float) -> Forecast:
    """`scale` is the size of the real cache over that of its preview."""
    summary, size_bytes = preview.summary, preview.path.stat().st_size
    return Forecast(
        summary.scenario,
        "prepare",
        summary.changed_settings,
        round(summary.links * scale),
        seconds * scale,
        size_bytes * scale,
        share_done=0,
    )


def _forecast_run(plan: RunPlan, study: Study, scale: float) -> Forecast:
    """`scale` is the size of the real cache over that of the plan's."""
    manifest, benchmark = plan.manifest, plan.benchmark
    links = round(len(benchmark.task.rows) * scale)
    links = min(links, benchmark.settings.limit or links)
    done = plan.run_in(Path(study.execution.out).expanduser()).stored_chunks() / manifest.chunks
    if is_forced(plan.spec, study.execution) or (
        done == 1 and not keeps_stored(plan.spec, study.execution)
    ):
        done = 0.0
    seconds = 0.0
    if done < 1:
        episodes = max(
            1, _TRIAL_STEPS // benchmark.readings // (8 if benchmark.task.probing else 1)
        )
        if plan.job.policy.batched:
            episodes = max(episodes, BATCHED_EPISODES // 4)
        count = min(
            -(-episodes * benchmark.pieces // manifest.settings.repeats), len(plan.groups[0])
        )
        among = plan.groups[0] if benchmark.task.lifelong else benchmark.rows
        chunk = plan.chunk_of(among[:: max(1, len(among) // count)][:count])
        schedule = chunk.schedule.part(slice(episodes))
        trial = plan.job.play(chunk._replace(schedule=schedule))
        seconds = trial.cpu_seconds * links * manifest.settings.repeats / len(schedule.links)
    chunks = -(-links * manifest.chunks // manifest.links)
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
        (1 - done) * seconds / min(chunks, study.execution.workers or usable_cores()),
        (1 - done) * (links * (per_link + _LINK_BYTES) + chunks * per_chunk),
        done,
    )
