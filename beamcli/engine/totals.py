"""What is kept of a chunk's episodes: scores per link, sums per step and a histogram of gaps."""

from typing import NamedTuple

import numpy as np

from beamcli.settings.running import RunSettings
from beamcli.tasks.task import Task
from beamcli.tasks.trace import Episodes

GAP_BIN_DB = 0.02
GAP_BINS = 5000
MOST_CURVE_POINTS = 4096


class Outcome(NamedTuple):
    """means: float32 (links, checkpoints, scores), over repeats.

    curves: (points, 3), sums over episodes: the count of steps, the normalised gap and the gap in
    dB. A point is one step, or `curve_stride` steps on horizons over 4,096.
    gap_counts: (checkpoints, GAP_BINS), episodes by the task's `tail_score`; then a row for its
    `tail_yardstick`, if it has one.
    opened: the digest of each file that a user's policy opened while it played.
    """

    means: np.ndarray
    curves: np.ndarray
    gap_counts: np.ndarray
    cpu_seconds: float
    opened: dict[str, str]


class Totals:
    """Sums over a chunk's episodes, which arrive a batch at a time."""

    def __init__(
        self, task: type[Task], settings: RunSettings, links: int, checkpoints: tuple[int, ...]
    ) -> None:
        self._task, self._scores = task, task.scores(settings)
        self.sums = np.zeros((links, len(checkpoints), len(self._scores)))
        self.episodes = np.zeros(links)
        self.per_step = np.zeros((3, checkpoints[-1]))
        self.gap_counts = np.zeros((len(checkpoints) + bool(task.tail_yardstick), GAP_BINS), int)

    def add(self, episodes: Episodes, links: np.ndarray) -> None:
        """`links` says whose each episode is. Those of one link follow each other."""
        values = {score.name: score.measure(episodes) for score in self._scores}
        starts = np.flatnonzero(np.diff(links, prepend=-1))
        table = np.stack(list(values.values()), axis=-1, dtype=float)
        self.sums[links[starts]] += np.add.reduceat(table, starts)
        self.episodes[links[starts]] += np.diff(starts, append=len(links))

        gaps_db = episodes.only_played(episodes.gaps_db)
        per_mean_spread = episodes.ends[:, -1] * episodes.per_spread[:, -1]
        self.per_step[0] += len(links) if episodes.played is None else episodes.played.sum(axis=0)
        self.per_step[1] += np.einsum("e,es->s", per_mean_spread, gaps_db)
        self.per_step[2] += gaps_db.sum(axis=0)

        tails_db = values[self._task.tail_score]
        if yardstick := self._task.tail_yardstick:
            tails_db = np.column_stack([tails_db, values[yardstick.score][:, -1]])
        bins = (tails_db / GAP_BIN_DB).clip(0, GAP_BINS - 1).astype(int)
        np.add.at(self.gap_counts.ravel(), (bins + GAP_BINS * np.arange(bins.shape[1])).ravel(), 1)

    def outcome(self, cpu_seconds: float, opened: dict[str, str]) -> Outcome:
        horizon = self.per_step.shape[1]
        curves = np.add.reduceat(self.per_step.T, np.arange(0, horizon, curve_stride(horizon)))
        means = self.sums / np.maximum(self.episodes, 1)[:, None, None]
        return Outcome(means.astype(np.float32), curves, self.gap_counts, cpu_seconds, opened)


def curve_stride(horizon: int) -> int:
    return -(-horizon // MOST_CURVE_POINTS)
