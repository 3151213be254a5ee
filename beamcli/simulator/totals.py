"""What is kept of a chunk's episodes: scores per link, sums per step and a histogram of gaps."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.settings.running import RunSettings
from beamcli.simulator.simulation import Schedule
from beamcli.simulator.tasks.task import Task
from beamcli.simulator.trace import Episodes, compiled_totalling

GAP_BIN_DB = 0.02
GAP_BINS = 5000
MOST_CURVE_POINTS = 4096
# What a row of `Outcome.trace` takes.
TRACE_BYTES_PER_READING = 29

Columns = dict[str, np.ndarray]


class Outcome(NamedTuple):
    """means: float32 (links, checkpoints, scores), over repeats.

    curves: (points, 3), sums over episodes: the count of steps, the normalised gap and the gap in
    dB. A point is one step, or `curve_stride` steps on horizons over 4,096.
    gap_counts: (checkpoints, GAP_BINS), episodes by the task's `tail_score`; then a row for its
    `tail_reference`, if it has one.
    trace, episodes: in a traced run, columns with a row per reading, and with a row per episode.
    Their `link` is an index into the chunk's links.
    """

    means: np.ndarray
    curves: np.ndarray
    gap_counts: np.ndarray
    cpu_seconds: float
    trace: Columns | None = None
    episodes: Columns | None = None


class _Sums(NamedTuple):
    """scores: (links, checkpoints, scores). episodes: (links,). per_step: (3, steps)."""

    scores: np.ndarray
    episodes: np.ndarray
    per_step: np.ndarray
    gap_counts: np.ndarray


class _Batch(NamedTuple):
    """A row per episode, but `scores` is (scores, episodes, checkpoints)."""

    links: np.ndarray
    steps: np.ndarray
    scores: np.ndarray
    gaps_db: np.ndarray
    per_mean_spread: np.ndarray
    tails_db: np.ndarray


class Totals:
    """Sums over a chunk's episodes, which arrive a batch at a time."""

    def __init__(
        self, task: type[Task], settings: RunSettings, links: int, checkpoints: tuple[int, ...]
    ) -> None:
        self._task, self._scores = task, task.scores(settings)
        # Compiled now, so that it does not count as the time of a step.
        self._add_batch, _ = compiled_adder(), compiled_totalling()
        self._traces: list[tuple[Columns, Columns]] = []
        self._sums = _Sums(
            np.zeros((links, len(checkpoints), len(self._scores))),
            np.zeros(links),
            np.zeros((3, max(checkpoints[-1], 1))),
            np.zeros((len(checkpoints) + bool(task.tail_reference), GAP_BINS), np.int64),
        )

    def add(self, episodes: Episodes, schedule: Schedule) -> None:
        """`schedule` says whose each episode is."""
        table = np.empty((len(self._scores), *episodes.ends.shape))
        values = dict(zip((score.name for score in self._scores), table, strict=True))
        for score in self._scores:
            values[score.name][:] = score.measure(episodes)
        tails_db = values[self._task.tail_score]
        if reference := self._task.tail_reference:
            tails_db = np.column_stack([tails_db, values[reference.score][:, -1]])
        steps = episodes.trace.steps
        per_mean_spread = steps * episodes.per_spread[:, -1]
        batch = _Batch(schedule.links, steps, table, episodes.gaps_db, per_mean_spread, tails_db)
        self._add_batch(self._sums, batch)
        if episodes.settings.trace:
            scores = {each.name: values[each.name][:, -1] for each in self._scores if each.in_table}
            rows = _reading_rows(episodes, schedule), _episode_rows(episodes, schedule, scores)
            self._traces.append(rows)

    def outcome(self, cpu_seconds: float) -> Outcome:
        sums, horizon = self._sums, self._sums.per_step.shape[1]
        curves = np.add.reduceat(sums.per_step.T, np.arange(0, horizon, curve_stride(horizon)))
        means = sums.scores / np.maximum(sums.episodes, 1)[:, None, None]
        tables = [
            {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
            for batches in zip(*self._traces, strict=True)
        ]
        means = means.astype(np.float32)
        return Outcome(means, curves, sums.gap_counts, cpu_seconds, *tables)


def _reading_rows(episodes: Episodes, schedule: Schedule) -> Columns:
    """The arm -2 is a computed probe. With bursts, `gap_db` is that of `predicted_arm`."""
    trace = episodes.trace
    size = trace.read_arms.shape[1] // trace.arms.shape[1]
    played = np.arange(trace.read_arms.shape[1]) < size * trace.steps[:, None]
    rows, readings = np.nonzero(played)
    steps, arms = readings // size, trace.read_arms[played]
    columns = {
        "link": schedule.links[rows].astype(np.int32),
        "repeat": schedule.repeats[rows].astype(np.int32),
        "step": steps.astype(np.int32),
        "arm": np.where(arms == COMPUTED_PROBE, -2, arms),
        "reading_dbm": np.where(arms >= 0, trace.readings_dbm[played], np.nan).astype(np.float32),
        "detected": trace.detected[played] & (arms >= 0),
        "gap_db": episodes.gaps_db[rows, steps].astype(np.float32),
    }
    best_dbm = np.broadcast_to(trace.best_dbm + trace.shifts_db[:, None], trace.arms.shape)
    columns["best_dbm"] = np.where(arms >= 0, best_dbm[rows, steps], np.nan).astype(np.float32)
    if not np.may_share_memory(trace.arms, trace.read_arms):
        columns["slot"] = (readings % size).astype(np.int16)
        columns["predicted_arm"] = trace.arms[rows, steps]
    return columns


def _episode_rows(episodes: Episodes, schedule: Schedule, scores: Columns) -> Columns:
    """The rank is unknown where a policy that ranks nothing missed, or no station was left."""
    trace = episodes.trace
    served = trace.arms[np.arange(len(trace.steps)), trace.steps - 1] >= 0
    return {
        "link": schedule.links.astype(np.int32),
        "repeat": schedule.repeats.astype(np.int32),
        "steps": trace.steps.copy(),
        "recommended_arm": np.where(served, trace.recommended, -1),
        "best_beam_rank": np.where(served & np.isfinite(trace.ranks), abs(trace.ranks), np.nan),
        **{name: values.astype(np.float32) for name, values in scores.items()},
    }


@cache
def compiled_adder() -> Callable[[_Sums, _Batch], None]:
    """It is the same for every task and policy."""
    whole, flat, square, cube = np.zeros(1, np.int64), *(np.zeros([1] * axes) for axes in (1, 2, 3))
    sums = _Sums(cube, flat, square, whole[None])
    return compile_for(_add_batch, sums, _Batch(whole, whole, cube, square, flat, square))


def _add_batch(sums: _Sums, batch: _Batch) -> None:
    counts, normalised, in_db = sums.per_step[0], sums.per_step[1], sums.per_step[2]
    for row in range(len(batch.links)):
        link, gaps_db, scale = batch.links[row], batch.gaps_db[row], batch.per_mean_spread[row]
        sums.episodes[link] += 1
        for slot in range(batch.scores.shape[2]):
            for score in range(len(batch.scores)):
                sums.scores[link, slot, score] += batch.scores[score, row, slot]
        for step in range(batch.steps[row]):
            counts[step] += 1
            normalised[step] += scale * gaps_db[step]
            in_db[step] += gaps_db[step]
        for slot in range(len(sums.gap_counts)):
            place = int(batch.tails_db[row, slot] / GAP_BIN_DB)
            sums.gap_counts[slot, max(0, min(place, GAP_BINS - 1))] += 1


def curve_stride(horizon: int) -> int:
    return max(math.ceil(horizon / MOST_CURVE_POINTS), 1)
