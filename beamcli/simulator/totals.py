"""What is stored of a chunk's episodes: scores per link, sums per step and histograms of gaps."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for
from beamcli.simulator.scores import Score
from beamcli.simulator.simulation import Schedule
from beamcli.simulator.tasks.task import Task
from beamcli.simulator.trace import Episodes, compiled_totalling, shown_arms

GAP_BIN_DB = 0.02
GAP_BINS = 5000
MOST_CURVE_POINTS = 4096
# The size of one row of `Outcome.trace`.
TRACE_BYTES_PER_READING = 29

Columns = dict[str, np.ndarray]


class Outcome(NamedTuple):
    """The results of one chunk.

    means: float32 (links, checkpoints, scores), the means over repeats.
    curves: (points, 3), sums over episodes of the count of steps, the normalised gap and the gap in
        dB. A point is one step, or `curve_stride` steps if the horizon is over 4,096.
    gap_counts: (checkpoints, GAP_BINS), histograms over episodes of the gap that the task names as
        `tail_score`. If the task names a `tail_reference`, one more row holds that gap's histogram.
    trace, episodes: with --trace, tables with a row per reading and with a row per episode. Their
        column `link` is an index into the chunk's links.
    """

    means: np.ndarray
    curves: np.ndarray
    gap_counts: np.ndarray
    cpu_seconds: float
    trace: Columns | None = None
    episodes: Columns | None = None


class _Sums(NamedTuple):
    """The running sums behind an `Outcome`. `scores` is (scores, links, checkpoints).

    per_step: (3, steps), the number of episodes that end at each step, and the sums of the
        normalised gap and of the gap in dB.
    """

    scores: np.ndarray
    episodes: np.ndarray
    per_step: np.ndarray
    gap_counts: np.ndarray


class _Batch(NamedTuple):
    """What a batch adds to the sums. `scores` is (scores, episodes, checkpoints).

    per_mean_spread: (episodes,), 1 / the mean gap of a random choice, which normalises a gap.
    tails_db: (episodes, rows of `gap_counts`), the gaps that the histograms count.
    """

    links: np.ndarray
    steps: np.ndarray
    scores: np.ndarray
    gaps_db: np.ndarray
    per_mean_spread: np.ndarray
    tails_db: np.ndarray


class Totals:
    """Sums over a chunk's episodes, which arrive a batch at a time."""

    def __init__(
        self, task: type[Task], scores: Sequence[Score], links: int, checkpoints: tuple[int, ...]
    ) -> None:
        self._task, self._scores = task, scores
        # Both are compiled now, so that compiling is not counted in the time of a step.
        self._add_batch = compiled_adder()
        compiled_totalling()
        self._traces: list[tuple[Columns, Columns]] = []
        self._sums = _Sums(
            np.zeros((len(self._scores), links, len(checkpoints))),
            np.zeros(links),
            np.zeros((3, max(checkpoints[-1], 1))),
            np.zeros((len(checkpoints) + bool(task.tail_reference), GAP_BINS), np.int64),
        )

    def add(self, episodes: Episodes, schedule: Schedule) -> None:
        table = np.empty((len(self._scores), *episodes.ends.shape))
        values = dict(zip((score.name for score in self._scores), table, strict=True))
        for score in self._scores:
            values[score.name][:] = score.measure(episodes)
        tails_db = values[self._task.tail_score]
        if reference := self._task.tail_reference:
            tails_db = np.column_stack([tails_db, values[reference][:, -1]])
        steps = episodes.trace.steps
        per_mean_spread = steps * episodes.per_spread[:, -1]
        batch = _Batch(schedule.links, steps, table, episodes.gaps_db, per_mean_spread, tails_db)
        self._add_batch(self._sums, batch)
        if episodes.settings.trace:
            scores = {
                score.name: values[score.name][:, -1] for score in self._scores if score.in_table
            }
            rows = _reading_rows(episodes, schedule), _episode_rows(episodes, schedule, scores)
            self._traces.append(rows)

    def outcome(self, cpu_seconds: float) -> Outcome:
        sums, horizon = self._sums, self._sums.per_step.shape[1]
        last_steps, normalised, in_db = sums.per_step
        per_step = np.column_stack([last_steps[::-1].cumsum()[::-1], normalised, in_db])
        curves = np.add.reduceat(per_step, np.arange(0, horizon, curve_stride(horizon)))
        means = sums.scores.transpose(1, 2, 0) / np.maximum(sums.episodes, 1)[:, None, None]
        tables = [
            {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
            for batches in zip(*self._traces, strict=True)
        ]
        means = means.astype(np.float32, order="C")
        return Outcome(means, curves, sums.gap_counts, cpu_seconds, *tables)


def _reading_rows(episodes: Episodes, schedule: Schedule) -> Columns:
    """Return the trace's table, with a row per reading.

    On the predict task, `gap_db` is the gap of `predicted_arm`, and not of the beam that was read.
    """
    trace = episodes.trace
    size = trace.read_arms.shape[1] // trace.arms.shape[1]
    in_episode = np.arange(trace.read_arms.shape[1]) < size * trace.steps[:, None]
    rows, readings = np.nonzero(in_episode)
    steps, arms = readings // size, trace.read_arms[in_episode]
    columns = {
        "link": schedule.links[rows].astype(np.int32),
        "repeat": schedule.repeats[rows].astype(np.int32),
        "step": steps.astype(np.int32),
        "arm": shown_arms(arms),
        "reading_dbm": np.where(arms >= 0, trace.readings_dbm[in_episode], np.nan).astype(
            np.float32
        ),
        "detected": trace.detected[in_episode] & (arms >= 0),
        "gap_db": episodes.gaps_db[rows, steps].astype(np.float32),
    }
    best_dbm = np.broadcast_to(trace.best_dbm + trace.shifts_db[:, None], trace.arms.shape)
    columns["best_dbm"] = np.where(arms >= 0, best_dbm[rows, steps], np.nan).astype(np.float32)
    if not np.may_share_memory(trace.arms, trace.read_arms):
        columns["slot"] = (readings % size).astype(np.int16)
        columns["predicted_arm"] = trace.arms[rows, steps]
    return columns


def _episode_rows(episodes: Episodes, schedule: Schedule, scores: Columns) -> Columns:
    """The table with a row per episode. An unknown rank of the best beam is NaN."""
    trace = episodes.trace
    served = trace.arms[np.arange(len(trace.steps)), trace.steps - 1] >= 0
    return {
        "link": schedule.links.astype(np.int32),
        "repeat": schedule.repeats.astype(np.int32),
        "steps": trace.steps.copy(),
        "recommended_arm": trace.recommended.copy(),
        "best_beam_rank": np.where(served & np.isfinite(trace.ranks), abs(trace.ranks), np.nan),
        **{name: values.astype(np.float32) for name, values in scores.items()},
    }


@cache
def compiled_adder() -> Callable[[_Sums, _Batch], None]:
    """Compile the function that adds a batch's scores to a chunk's sums. All runs share it."""
    integers, vector, matrix = np.zeros(1, np.int64), np.zeros(1), np.zeros((1, 1))
    sums = _Sums(matrix[None], vector, matrix, integers[None])
    batch = _Batch(integers, integers, matrix[None], matrix, vector, matrix)
    return compile_for(_add_batch, sums, batch)


def _add_batch(sums: _Sums, batch: _Batch) -> None:
    last_steps, normalised, in_db = sums.per_step[0], sums.per_step[1], sums.per_step[2]
    for score in range(len(batch.scores)):
        for row in range(len(batch.links)):
            link = batch.links[row]
            for checkpoint in range(batch.scores.shape[2]):
                sums.scores[score, link, checkpoint] += batch.scores[score, row, checkpoint]
    for row in range(len(batch.links)):
        link, gaps_db, scale = batch.links[row], batch.gaps_db[row], batch.per_mean_spread[row]
        sums.episodes[link] += 1
        if batch.steps[row]:
            last_steps[batch.steps[row] - 1] += 1
        for step in range(batch.steps[row]):
            normalised[step] += scale * gaps_db[step]
            in_db[step] += gaps_db[step]
        for slot in range(len(sums.gap_counts)):
            place = int(batch.tails_db[row, slot] / GAP_BIN_DB)
            sums.gap_counts[slot, max(0, min(place, GAP_BINS - 1))] += 1


def curve_stride(horizon: int) -> int:
    """The number of steps that one point of a stored curve sums."""
    return max(math.ceil(horizon / MOST_CURVE_POINTS), 1)
