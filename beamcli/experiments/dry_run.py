"""What a study would cost, from a short timed trial of each run. Nothing is kept."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.cores import usable_cores
from beamcli.dataset.locations import latest_cache
from beamcli.dataset.prepare import preview_cache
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
    for dataset in study.datasets or [latest_cache()]:
        with tempfile.TemporaryDirectory() as scratch:
            path, scale = dataset, 1.0
            if isinstance(dataset, Recipe):
                started = time.perf_counter()
                preview, scale = preview_cache(dataset.source, dataset.settings, Path(scratch))
                path, summary = preview.path, preview.summary
                if not preview.reused:
                    seconds = (time.perf_counter() - started) * scale
                    links, size_bytes = round(summary.links * scale), path.stat().st_size * scale
                    changed = summary.changed_settings
                    yield Forecast(
                        summary.scenario, "prepare", changed, links, seconds, size_bytes, 0
                    )
            assert isinstance(path, Path)
            yield from (
                _forecast_run(RunPlan(*pair), study, scale) for pair in pairings(study, [path])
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
