"""A run reduced, chunk by chunk, to sums per block, and runs compared on the same links."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from beamcli.declarations import shown
from beamcli.engine.totals import GAP_BIN_DB, GAP_BINS, curve_stride
from beamcli.results.bootstrap import Blocks, Estimate, estimate, make_blocks
from beamcli.results.manifest import Manifest
from beamcli.results.store import Run


class Summary:
    """`sums` is (line of sight or not, blocks, checkpoints, metrics); `counts` its links."""

    def __init__(self, run: Run, blocks: Blocks, label: str) -> None:
        self.run, self.label, self.manifest = run, label, run.manifest
        checkpoints, metrics = len(run.manifest.checkpoints), len(run.manifest.metrics)
        self.sums = np.zeros((2, blocks.total, checkpoints, metrics))
        self.counts = np.zeros((2, blocks.total))
        self.gap_counts = np.zeros((checkpoints, GAP_BINS), np.int64)
        self.curves, self.cpu_seconds, start = np.zeros((1, 3)), 0.0, 0
        for links, outcome in run.chunks():
            numbers = blocks.numbers[start : start + len(links["user"])]
            sight = links.get("line_of_sight", np.zeros(len(numbers))).astype(int)
            cells = sight * blocks.total + numbers
            for cell in np.unique(cells):
                members = outcome.means[cells == cell]
                self.sums[divmod(cell, blocks.total)] += members.sum(axis=0, dtype=float)
                self.counts[divmod(cell, blocks.total)] += len(members)
            self.gap_counts += outcome.gap_counts
            self.curves = self.curves + outcome.curves
            self.cpu_seconds += outcome.cpu_seconds
            start += len(numbers)

    def slot(self, step: int | None) -> int:
        return -1 if step is None else self.manifest.checkpoints.index(step)

    def block_sums(self, metric: str, step: int | None = None) -> np.ndarray:
        """(sight, blocks), at a checkpoint or else the horizon."""
        return self.sums[:, :, self.slot(step), self.manifest.metrics.index(metric)]

    def mean(self, metric: str, step: int | None = None) -> float:
        return float(self.block_sums(metric, step).sum() / self.counts.sum())

    def estimate(self, metric: str, step: int | None = None) -> Estimate:
        return estimate(self.block_sums(metric, step).sum(axis=0), self.counts.sum(axis=0))

    def estimate_by_sight(self, metric: str, line_of_sight: bool) -> Estimate:
        return estimate(
            self.block_sums(metric)[int(line_of_sight)], self.counts[int(line_of_sight)]
        )

    def behind(self, other: "Summary", metric: str) -> Estimate:
        """The paired difference: the same resampled blocks serve both runs."""
        differences = self.block_sums(metric) - other.block_sums(metric)
        return estimate(differences.sum(axis=0), self.counts.sum(axis=0))

    def gap_quantile_db(self, share: float, step: int | None = None) -> float:
        """A quantile of the gap at that step over single episodes, to 0.02 dB."""
        running = np.cumsum(self.gap_counts[self.slot(step)])
        return float(np.searchsorted(running, share * running[-1]) * GAP_BIN_DB)

    def recovery_steps(self, step: int | None = None) -> float | None:
        """Steps outside 3 dB after a change of state, per change. None if nothing changed."""
        changes = (
            self.mean("state_changes", step) if "state_changes" in self.manifest.metrics else 0
        )
        return self.mean("recovering_steps", step) / changes if changes else None

    @property
    def step_ns(self) -> float:
        """CPU time of a step, with its noise, environment and scoring."""
        return 1e9 * self.cpu_seconds / self.curves[:, 0].sum()

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Steps, the mean normalised gap at each, and the mean gap in dB."""
        counts, normalised, gaps_db = self.curves[self.curves[:, 0] > 0].T
        ends = np.arange(1, len(counts) + 1) * curve_stride(self.manifest.horizon)
        return np.minimum(ends, self.manifest.horizon), normalised / counts, gaps_db / counts

    def per_link(self, metric: str, step: int | None = None) -> np.ndarray:
        place = slice(None), self.slot(step), self.manifest.metrics.index(metric)
        return np.concatenate([outcome.means[place].copy() for _, outcome in self.run.chunks()])


@dataclass(frozen=True)
class Comparison:
    """Runs on the same data with the same settings, best first."""

    summaries: list[Summary]
    metric: str
    blocks_note: str

    @property
    def manifest(self) -> Manifest:
        """The best run's; all that does not concern the policy holds for every run."""
        return self.summaries[0].manifest

    @property
    def title(self) -> str:
        return setting_title(self.manifest)


def ranking_metric(manifest: Manifest) -> str:
    """A few dB separate a measured sweep's beams, so normalising would magnify its noise."""
    normalised = manifest.settings.task == "static" and not manifest.data.measured
    return "n_regret" if normalised else "mean_gap_db"


def setting_title(manifest: Manifest) -> str:
    """The data and the settings of a run, in words."""
    data, settings = manifest.data, manifest.settings
    task = "" if settings.task == "static" else f", {settings.task}"
    changed = {**data.changed_settings, **settings.changed()}
    always_shown = ("task", "horizon", "noise_db", "repeats", "checkpoint", "unit")
    extras = [
        f"{name} {shown(value)}" for name, value in changed.items() if name not in always_shown
    ]
    return ", ".join(
        [
            f"{data.scenario}{task}: {manifest.links:,} links",
            f"{settings.repeats} repeat{'s' * (settings.repeats > 1)}",
            f"T = {manifest.horizon:,}",
            f"noise {settings.noise_db:g} dB",
            *extras,
        ]
    )


def distinct_labels(runs: list[Run]) -> list[str]:
    """Two files or priors of the same name give the same label; a digest tells them apart."""
    labels = Counter((run.manifest.setting_digest, run.label) for run in runs)
    return [
        run.label + f" [{run.digest[:6]}]" * (labels[run.manifest.setting_digest, run.label] > 1)
        for run in runs
    ]


def link_columns(run: Run) -> dict[str, np.ndarray]:
    parts = [links for links, _ in run.chunks()]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def compare(runs: Iterable[Run]) -> list[Comparison]:
    """Group the runs. Those on different data or settings are never pooled."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.manifest.setting_digest].append(run)
    comparisons = []
    for group in groups.values():
        manifest, labels = group[0].manifest, distinct_labels(group)
        blocks = make_blocks(link_columns(group[0]))
        metric = ranking_metric(manifest)
        summaries = [Summary(run, blocks, label) for run, label in zip(group, labels, strict=True)]
        summaries.sort(key=lambda summary: (summary.mean(metric), summary.label))
        comparisons.append(Comparison(summaries, metric, blocks.note))
    return sorted(comparisons, key=_reading_order)


def _reading_order(comparison: Comparison) -> tuple[object, ...]:
    manifest = comparison.manifest
    return manifest.data.scenario, manifest.settings.task, -manifest.horizon, comparison.title
