"""One policy's run, or its runs on the sites of a pool, reduced to sums per block of links."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from beamcli.results.bootstrap import Blocks, Estimate, estimate, of_share, widened
from beamcli.results.store import Run
from beamcli.simulator.scores import Score
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.totals import GAP_BIN_DB, curve_stride


class Summary:
    """`sums` is (line of sight or not, blocks, checkpoints, metrics), and `counts` its links.

    `label` is the policy's spec, and `name` is what tables and figures call it. `mark` is the part
    of the name that tells it from other versions, and whether it was calibrated. Where a station
    learns from its users, `history_sums` is (stations, repeats, checkpoints, metrics).
    """

    def __init__(
        self, runs: Sequence[Run], blocks: Blocks, label: str, name: str, mark: str
    ) -> None:
        self.runs, self.label, self.name, self.mark = runs, label, name, mark
        self.run, self.manifest = runs[0], runs[0].manifest
        self._task = task_class(self.manifest.settings.task)
        scores = self._task.scores(self.manifest.settings)
        self._shares = {score.name for score in scores if is_share(score)}
        self.checkpoints = sorted(set.intersection(*({*run.manifest.checkpoints} for run in runs)))
        self.sums = np.zeros((2, blocks.total, len(self.checkpoints), len(self.manifest.metrics)))
        self.counts = np.zeros((2, blocks.total))
        self.gap_counts = self.curves = np.zeros(1, np.int64)
        self.cpu_seconds, start = 0.0, 0
        for run in runs:
            slots = self._slots(run)
            for links, outcome in run.chunks():
                numbers = blocks.numbers[start : start + len(links["user"])]
                sight = links.get("line_of_sight", np.zeros(len(numbers))).astype(int)
                cells, means = sight * blocks.total + numbers, outcome.means[:, slots]
                for cell in np.unique(cells):
                    members = means[cells == cell]
                    self.sums[divmod(cell, blocks.total)] += members.sum(axis=0, dtype=float)
                    self.counts[divmod(cell, blocks.total)] += len(members)
                # A row past those of the checkpoints is a reference line's.
                rows = [*slots, *range(len(run.manifest.checkpoints), len(outcome.gap_counts))]
                self.gap_counts = self.gap_counts + outcome.gap_counts[rows]
                self.curves = self.curves + outcome.curves
                self.cpu_seconds += outcome.cpu_seconds
                start += len(numbers)
        self.history_sums = self.history_counts = np.zeros((0, 0))
        if self._task.lifelong:
            self._sum_histories()

    def has(self, metric: str) -> bool:
        return metric in self.manifest.metrics and not np.isnan(self.mean(metric))

    def mean(self, metric: str, step: int | None = None) -> float:
        """At a checkpoint, or else at the horizon."""
        return float(self.sums[self.place(metric, step)].sum() / self.counts.sum())

    def estimate(
        self, metric: str, step: int | None = None, less: "Summary | None" = None
    ) -> Estimate:
        """With `less`, the paired difference: the same resampled blocks serve both runs."""
        place = self.place(metric, step)
        sums = self.sums[place] - (less.sums[less.place(metric, step)] if less else 0)
        value = estimate(sums.sum(axis=0), self.counts.sum(axis=0))
        if self.history_counts.size:
            theirs = less.history_sums[less.place(metric, step)] if less else 0
            value = widened(value, self.history_sums[place] - theirs, self.history_counts)
        if metric not in self._shares or less is self:
            return value
        return of_share(value, self._trials(metric, step, self.counts.sum()), -1 if less else 0)

    def estimate_by_sight(self, metric: str, line_of_sight: bool) -> Estimate:
        """Histories are not kept by sight, so where they matter there is no interval."""
        sight = int(line_of_sight)
        value = estimate(self.sums[self.place(metric)][sight], self.counts[sight])
        if self.history_counts.size:
            return Estimate(value.mean, None, None)
        trials = self._trials(metric, None, self.counts[sight].sum())
        return of_share(value, trials) if metric in self._shares else value

    def gap_quantile_db(self, share: float, step: int | None = None) -> float:
        """A quantile of the gap at that step over single episodes, to 0.02 dB."""
        running = np.cumsum(self.gap_counts[self.slot(step)])
        return float(np.searchsorted(running, share * running[-1]) * GAP_BIN_DB)

    def recovery_steps(self, step: int | None = None) -> float | None:
        """Steps outside 3 dB after a change of state, per change. None if nothing changed."""
        changes = self.mean("state_changes", step) if self.has("state_changes") else 0
        return self.mean("recovering_steps", step) / changes if changes else None

    @property
    def step_ns(self) -> float:
        """CPU time of a step, with its noise, environment and scoring."""
        return 1e9 * self.cpu_seconds / max(self.curves[:, 0].sum(), 1)

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Per point of the curve: its last step, and then sums over episodes of the steps played,
        of the normalised gap, and of the gap in dB. A point is one step, up to 4,096 of them."""
        counts, normalised, gaps_db = self.curves[self.curves[:, 0] > 0].T
        ends = np.arange(1, len(counts) + 1) * curve_stride(self.manifest.horizon)
        return np.minimum(ends, self.manifest.horizon), counts, normalised, gaps_db

    def per_link(self, metrics: Sequence[str], steps: Sequence[int]) -> np.ndarray:
        """(metrics, steps, links). Each call reads every chunk."""
        columns = [self.manifest.metrics.index(metric) for metric in metrics]
        parts = [
            means[:, [run.manifest.checkpoints.index(step) for step in steps]][..., columns]
            for run in self.runs
            for means in run.means()
        ]
        return np.concatenate(parts).T

    def histories(self) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
        """Each repeat of each station: (site, station), and its links' scores as
        (links, checkpoints, metrics). Only where a station learns from its users."""
        for site, run in enumerate(self.runs):
            for links, outcome in run.pieces():
                yield (site, int(links["station"][0])), outcome.means[:, self._slots(run)]

    def slot(self, step: int | None) -> int:
        return self.checkpoints.index(step or self.checkpoints[-1])

    def place(self, metric: str, step: int | None = None) -> tuple:
        """The index of a score in an array that ends in (checkpoints, metrics)."""
        return ..., self.slot(step), self.manifest.metrics.index(metric)

    def _trials(self, metric: str, step: int | None, links: float) -> float:
        """How many yes-or-no trials a share is of. The repeats of a link are too alike to count."""
        of_steps = self._task.predicting or metric == "outage_share"
        return links * self.checkpoints[self.slot(step)] if of_steps else links

    def _sum_histories(self) -> None:
        sums, counts = defaultdict(list), defaultdict(list)
        for station, scores in self.histories():
            sums[station].append(scores.sum(axis=0, dtype=float))
            counts[station].append(len(scores))
        self.history_sums = np.array(list(sums.values()))
        self.history_counts = np.array(list(counts.values()), float)

    def _slots(self, run: Run) -> list[int]:
        return [run.manifest.checkpoints.index(step) for step in self.checkpoints]


def is_share(score: Score) -> bool:
    return score.format.endswith("%")
