"""One policy's stored scores, summed over blocks of links, with their means and intervals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from beamcli.declarations import unit_of
from beamcli.results.intervals import Blocks, Estimate, estimate, intervals
from beamcli.results.store import Run
from beamcli.simulator.scores import Score
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.totals import GAP_BIN_DB, curve_stride


class Summary:
    """The results of one run, or of one policy's runs on all the sites of a pool.

    label: the policy's spec.
    name: what tables and figures call the policy.
    warnings: for each short warning about the run, such as "overlap", a sentence that explains it.
    brackets: those warnings as the end of `name`, such as " (overlap)".
    mark: all that `name` adds to the spec or its --label, such as " (version 1 of 2) (overlap)".
    sums: (checkpoints, metrics, 2, blocks), the links' scores summed by block. The third axis is 1
        for links with a line of sight, and 0 for the others.
    counts: (2, blocks), the number of links in each sum.
    gap_counts: a histogram of the episodes' gaps at each checkpoint, then any reference line's.
    history_sums: (checkpoints, metrics, stations, repeats), the scores summed over each station's
        users. It is empty unless stations learn from their users.

    A method's `step` is a checkpoint, and None stands for the horizon.
    """

    def __init__(
        self, runs: Sequence[Run], blocks: Blocks, label: str, name: str, mark: str
    ) -> None:
        self.runs, self.label = runs, label
        self.run, self.manifest = runs[0], runs[0].manifest
        self.checkpoints = sorted(set.intersection(*({*run.manifest.checkpoints} for run in runs)))
        self.metrics = [
            metric
            for metric in self.manifest.metrics
            if all(metric in run.manifest.metrics for run in runs)
        ]
        shape = len(self.checkpoints), len(self.metrics)
        self.sums, self.counts = np.zeros((*shape, 2, blocks.total)), np.zeros((2, blocks.total))
        self._least, self._most = np.full(shape, np.inf), np.full(shape, -np.inf)
        self._is_count = np.ones(len(self.metrics), bool)
        self.gap_counts = self.curves = np.zeros(1, np.int64)
        self.cpu_seconds = 0.0
        for run in runs:
            self._add_run(run, blocks)
        self.history_sums = self.history_counts = np.zeros((0, 0))
        if task_class(self.manifest.settings.task).lifelong:
            self._sum_histories()
        self.warnings = {key: text for run in runs for key, text in run.manifest.marks.items()}
        if self.manifest.policy.title == "predictions":
            self.warnings["from a file"] = (
                "These answers were read from a file. beamcli cannot know what the model that "
                "made them saw, which may include the scored links or their labels."
            )
        if not self.fits:
            self.warnings["does not fit"] = "This search needs more probes or more rounds."
        self.brackets = "".join(f" ({warning})" for warning in self.warnings)
        self.name, self.mark = name + self.brackets, mark + self.brackets

    @property
    def can_be_best(self) -> bool:
        """Whether a table may set this run's score in bold."""
        return self.fits and "overlap" not in self.warnings

    @property
    def fits(self) -> bool:
        """False for a search that ran out of probes before its end in most episodes."""
        return not (self.has("unfinished") and self.mean("unfinished") > 0.5)

    def rank_key(self, score: Score) -> tuple[bool, bool, float]:
        """Return a sort key: best first, then unfinished searches, then runs without the score."""
        if not self.has(score.name):
            return True, True, 0.0
        return False, not self.fits, self.mean(score.name) * (-1 if score.higher_is_better else 1)

    @property
    def run_names(self) -> str:
        return " + ".join(run.folder.name for run in self.runs)

    def has(self, metric: str, step: int | None = None) -> bool:
        return metric in self.metrics and not np.isnan(self.mean(metric, step))

    def mean(self, metric: str, step: int | None = None) -> float:
        return float(self._intervals[0][self.place(metric, step)])

    def estimate(
        self, metric: str, step: int | None = None, less: "Summary | None" = None
    ) -> Estimate:
        """Return a score's mean and interval, or those of the paired difference self - `less`."""
        place = self.place(metric, step)
        if less is None:
            return Estimate.of(self._intervals[:, *place])
        other_place = less.place(metric, step)
        sums, counts = (self.sums[place] - less.sums[other_place]).sum(0), self.counts.sum(0)
        histories = None
        if self.history_counts.size:
            history_sums = self.history_sums[place] - less.history_sums[other_place]
            histories = history_sums, self.history_counts
        if less is not self and self._is_share[place] and less._is_share[other_place]:
            return estimate(sums, counts, (-1, 1), counts.sum(), histories)
        return estimate(sums, counts, histories=histories)

    def over_steps(self, metric: str) -> np.ndarray:
        """Give (mean, low, high) of a score at every checkpoint, with NaN for no bound."""
        return self._intervals[:, :, self.metrics.index(metric)]

    def estimate_by_sight(self, metric: str, line_of_sight: bool) -> Estimate:
        """Estimate a score over only the links with, or without, a line of sight."""
        place, counts = self.place(metric), self.counts[int(line_of_sight)]
        lowest, highest = self._limits
        value = estimate(
            self.sums[place][int(line_of_sight)],
            counts,
            (lowest[place], highest[place]),
            counts.sum() if self._is_share[place] else np.inf,
        )
        # Histories are not summed by line of sight, so the interval would be too narrow.
        return Estimate(value.mean, None, None) if self.history_counts.size else value

    def gap_quantile_db(self, share: float, step: int | None = None) -> float:
        """Return the `share` quantile of the gap over single episodes, to 0.02 dB."""
        running = np.cumsum(self.gap_counts[self.slot(step)])
        return float(np.searchsorted(running, share * running[-1]) * GAP_BIN_DB)

    def recovery_steps(self, step: int | None = None) -> float | None:
        """Return the mean number of steps from a change of state until the gap is under 3 dB.

        A change is the start or end of a blockage or a sleep. Without any, the result is None.
        """
        changes = self.mean("state_changes", step) if self.has("state_changes") else 0
        return self.mean("recovering_steps", step) / changes if changes else None

    @property
    def step_ns(self) -> float:
        """The CPU time of a step, including its noise, environment and scoring.

        An episode with no readings counts as one step.
        """
        episodes = self.counts.sum() * self.manifest.settings.repeats
        return 1e9 * self.cpu_seconds / max(self.curves[:, 0].sum(), episodes)

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return (last steps, counts, normalised gaps, gaps in dB), to plot the gap against time.

        Each array has up to 4,096 points, and a point covers one or more steps. `counts` is how
        many steps of all the episodes fall in each point, and both gaps are sums over those steps.
        """
        counts, normalised, gaps_db = self.curves[self.curves[:, 0] > 0].T
        ends = np.arange(1, len(counts) + 1) * curve_stride(self.manifest.horizon)
        return np.minimum(ends, self.manifest.horizon), counts, normalised, gaps_db

    def per_link(self, metrics: Sequence[str], steps: Sequence[int]) -> np.ndarray:
        """Read each link's scores from the disk again, as (metrics, steps, links)."""
        parts = []
        for run in self.runs:
            slots, columns = self._indices(run, metrics, steps)
            parts += [chunk.outcome.means[:, slots, columns] for chunk in run.chunks()]
        return np.ascontiguousarray(np.concatenate(parts).T)

    def histories(self) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
        """Yield ((site, station), scores) for each station and repeat, where stations learn.

        The scores are (checkpoints, metrics, links).
        """
        for site, run in enumerate(self.runs):
            slots, columns = self._indices(run, self.metrics, self.checkpoints)
            for links, outcome in run.pieces():
                scores = np.moveaxis(outcome.means[:, slots, columns], 0, -1)
                yield (site, int(links["station"][0])), scores

    def slot(self, step: int | None) -> int:
        """Give a checkpoint's index."""
        return len(self.checkpoints) - 1 if step is None else self.checkpoints.index(step)

    def place(self, metric: str, step: int | None = None) -> tuple[int, int]:
        """Give a score's index in an array whose first axes are (checkpoints, metrics)."""
        return self.slot(step), self.metrics.index(metric)

    # A score's range, and whether it is a share of yes-or-no outcomes, are inferred from its
    # values. A custom score that copies a built-in one therefore gets the same interval.

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        positive = self._least >= 0
        return np.where(positive, 0, -np.inf), np.where(positive & (self._most <= 1), 1, np.inf)

    @cached_property
    def _is_share(self) -> np.ndarray:
        """Whether each score, at each checkpoint, is the share of repeats in which an event occurs.

        Its format and unit are checked too, since a gap that is always 0 dB would look like one.
        """
        own = {score.name for score in self.manifest.user_scores}
        eligible = {
            score.name
            for score in self.manifest.scores
            if "%" in score.format
            or (score.name in own and not unit_of(score.name) and "(dB" not in score.title)
        }
        return self._is_count & (self._limits[1] == 1) & np.isin(self.metrics, list(eligible))

    @cached_property
    def _intervals(self) -> np.ndarray:
        # The repeats of a link are too alike to count as separate trials.
        trials = np.where(self._is_share, self.counts.sum(), np.inf)
        histories = (self.history_sums, self.history_counts) if self.history_counts.size else None
        return intervals(self.sums.sum(2), self.counts.sum(0), self._limits, trials, histories)

    def _add_run(self, run: Run, blocks: Blocks) -> None:
        """Add a run's chunks to the sums, for the checkpoints and scores that all the runs have."""
        kept = slots, columns = self._indices(run, self.metrics, self.checkpoints)
        gap_counts: Any = 0
        for links, outcome in run.chunks():
            means, start = outcome.means, int(self.counts.sum())
            # A cell is a block's links with a line of sight, or those without one.
            cells = blocks.numbers[start : start + len(means)]
            cells = cells + blocks.total * np.asarray(links.get("line_of_sight", 0), int)
            occupied = np.flatnonzero(np.bincount(cells))
            members = (occupied[:, None] == cells).astype(float)
            sums = np.tensordot(means, members, (0, 1))
            self.sums[..., *np.divmod(occupied, blocks.total)] += sums[kept]
            self.counts.flat[occupied] += members.sum(axis=1)
            self._least = np.minimum(self._least, means.min(axis=0)[kept])
            self._most = np.maximum(self._most, means.max(axis=0)[kept])
            # A count of events over a link's repeats is a whole number.
            totals = means[:, -1, columns[0, self._is_count]] * self.manifest.settings.repeats
            is_whole = abs(totals - totals.round()) <= 1e-5 * abs(totals)
            self._is_count[self._is_count] = is_whole.all(axis=0)
            gap_counts = gap_counts + outcome.gap_counts
            self.curves = self.curves + outcome.curves
            self.cpu_seconds += outcome.cpu_seconds
        rows = [*slots.ravel(), *range(len(run.manifest.checkpoints), len(gap_counts))]
        self.gap_counts = self.gap_counts + gap_counts[rows]

    def _sum_histories(self) -> None:
        sums, counts = defaultdict(list), defaultdict(list)
        for station, scores in self.histories():
            sums[station].append(scores.sum(axis=-1, dtype=float))
            counts[station].append(scores.shape[-1])
        self.history_sums = np.moveaxis(np.array(list(sums.values())), (0, 1), (2, 3))
        self.history_counts = np.array(list(counts.values()), float)

    @staticmethod
    def _indices(run: Run, metrics: Sequence[str], steps: Sequence[int]) -> tuple[np.ndarray, ...]:
        """Give the indices that pick (steps, metrics) from a run's (checkpoints, metrics)."""
        manifest = run.manifest
        return np.ix_(
            [*map(manifest.checkpoints.index, steps)], [*map(manifest.metrics.index, metrics)]
        )
