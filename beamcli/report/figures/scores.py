"""Figures of one comparison's scores: ranked, against the steps, and as distributions."""

import math
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from beamcli.report.drawing.charts import Chart, Line, dots, histogram_rows
from beamcli.report.drawing.figure import Quantity
from beamcli.report.drawing.rendering import Plot
from beamcli.report.figures.context import (
    FigureContext,
    explained,
    line_of,
    plotted_scores,
    quantity_of,
)
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import plural, row_noun
from beamcli.results.intervals import Estimate
from beamcli.results.summary import Summary
from beamcli.simulator.scores import Score
from beamcli.simulator.totals import GAP_BIN_DB, GAP_BINS

_BANDS = "Bands are 95% intervals, found at the checkpoints and interpolated between them."

# With fewer points in a window, a policy that cycles over two or three beams would draw a zigzag.
_WINDOW_POINTS = 6
_MOST_WINDOWS = 100

_BINS = 40
_SHARES = np.linspace(0, 1, 201)[1:]
# These built-in policies answer only once they have all their readings.
_FIXED_INPUT = ("neural", "active-sensing")


def ranking(context: FigureContext) -> Iterator[Plot]:
    comparison, score = context.comparison, context.comparison.ranking
    estimates = {
        policy.name: policy.estimate(score.name) for policy in comparison.having(score.name)
    }
    references = {
        legend: comparison.summaries[0].mean(name)
        for legend, name in comparison.references(score.name).items()
    }
    better = "Higher" if score.higher_is_better else "Lower"
    if len(estimates) > 1:
        yield Plot(
            "ranking",
            f"{explained(score)} {better} is better, and bars are 95% intervals.",
            partial(dots, {quantity_of(score): estimates}, context.styles, references),
        )


def time(context: FigureContext) -> Iterator[Plot]:
    costs = {
        policy.name: Estimate(policy.step_ns, None, None) for policy in context.comparison.summaries
    }
    if len(costs) > 1:
        yield Plot(
            "time",
            "The CPU time of a step, including noise and scoring, on the machine that ran it.",
            partial(dots, {Quantity("step_ns", "CPU time per step (ns)"): costs}, context.styles),
        )


def events(context: FigureContext) -> Iterator[Plot]:
    """Plan a figure of the main scores of a moving user's route, side by side."""
    summaries, scores = context.comparison.summaries, context.comparison.scores
    panels = {
        quantity_of(scores[name]): {policy.name: policy.estimate(name) for policy in summaries}
        for name in context.comparison.layout.headline
        if name in scores
    }
    caption = "What happens along a route, with 95% intervals."
    if summaries[0].recovery_steps() is not None:
        panels[Quantity("recovery_steps", "Recovery (steps)")] = {
            policy.name: Estimate(policy.recovery_steps() or 0.0, None, None)
            for policy in summaries
        }
        caption += (
            " Recovery has no interval. It ends at the first good step, so random beams also "
            "recover quickly."
        )
    if len(summaries) > 1:
        yield Plot("events", caption, partial(dots, panels, context.styles))


def step_axis(comparison: Comparison) -> Quantity:
    return Quantity("step", f"Step ({comparison.layout.step}s)")


def regret_over_time(context: FigureContext) -> Iterator[Plot]:
    comparison, lines = context.comparison, []
    if comparison.metric != "n_regret":
        return
    for summary in comparison.summaries:
        steps, counts, normalised, _ = summary.curve()
        lines.append(_banded(summary, "n_regret", steps, normalised.cumsum() / counts.cumsum()))
    chart = Chart(step_axis(comparison), Quantity("n_regret", "Normalised regret so far"), lines)
    caption = f"{explained(comparison.ranking)} It is averaged up to each step. {_BANDS}"
    yield context.curves("regret_over_time", caption, chart)


def cumulative_regret(context: FigureContext) -> Iterator[Plot]:
    comparison, lines = context.comparison, []
    for summary in comparison.summaries:
        steps, _, _, gaps_db = summary.curve()
        episodes = summary.counts.sum() * summary.manifest.settings.repeats
        lines.append(_banded(summary, "regret_db", steps, gaps_db.cumsum() / episodes))
    chart = Chart(step_axis(comparison), Quantity("regret_db", "Cumulative regret (dB)"), lines)
    caption = f"The dB lost against the best beam, summed up to each step. {_BANDS}"
    yield context.curves("cumulative_regret", caption, chart)


def _banded(summary: Summary, metric: str, steps: np.ndarray, values: np.ndarray) -> Line:
    """Add a band to a curve, by interpolating each bound's ratio to the mean at the checkpoints."""
    means, *bounds = summary.over_steps(metric)
    low, high = (
        values * np.interp(steps, summary.checkpoints, bound / means.clip(1e-300), left=np.nan)
        for bound in bounds
    )
    return Line(summary.name, steps, values, low, high)


def gap_over_time(context: FigureContext) -> Iterator[Plot]:
    lines = []
    for summary in context.comparison.summaries:
        steps, counts, _, gaps_db = summary.curve()
        window = _WINDOW_POINTS * math.ceil(len(steps) / (_WINDOW_POINTS * _MOST_WINDOWS))
        window = window if len(steps) > 4 * window else 1
        starts = np.arange(0, len(steps), window)
        middles = np.add.reduceat(steps, starts) / np.diff(starts, append=len(steps))
        means_db = np.add.reduceat(gaps_db, starts) / np.add.reduceat(counts, starts)
        lines.append(Line(summary.name, middles, means_db))
    step = step_axis(context.comparison)
    if (width := window * int(steps[0])) > 1:
        step = step._replace(title=f"{step.title}, in windows of {width:,}")
    chart = Chart(step, Quantity("gap_db", "Gap to the best (dB)"), lines)
    caption = "The mean gap at each step: how far the choice is below the best."
    yield context.curves("gap_over_time", caption, chart)


def scores_over_probes(context: FigureContext) -> Iterator[Plot]:
    """Plan figures of what each policy would score if it were stopped at each checkpoint."""
    comparison = context.comparison
    best, budget = comparison.summaries[0], comparison.manifest.horizon
    if len(best.checkpoints) == 1:
        return

    def line(summary: Summary, metric: str) -> Line:
        steps = summary.checkpoints[-1:] if _needs_every_probe(summary) else summary.checkpoints
        estimates = (summary.estimate(metric, step) for step in steps)
        return line_of(summary.name, np.array(steps), estimates)

    for score in plotted_scores(comparison, context.scores):
        chart = Chart(
            Quantity("probes_allowed", f"Probes, of a budget of {budget:,}"),
            quantity_of(score),
            [line(summary, score.name) for summary in comparison.having(score.name)],
            [
                Line(legend, np.array(best.checkpoints), best.over_steps(name)[0])
                for legend, name in comparison.references(score.name).items()
            ],
        )
        caption = (
            f"{explained(score)} Bands are 95% intervals. Each policy is stopped early, and may "
            "do better if it is given the smaller budget as --horizon. A trained model is drawn "
            "only at the whole budget."
        )
        yield context.curves(f"{score.name}_over_probes", caption, chart)


def _needs_every_probe(summary: Summary) -> bool:
    """Whether a policy may be a network with a fixed input, whose early answers mean nothing."""
    policy = summary.manifest.policy
    if policy.is_built_in:
        return policy.title in _FIXED_INPUT
    return any(role.startswith("algo.") for role in summary.manifest.files)


def top_k(context: FigureContext) -> Iterator[Plot]:
    comparison = context.comparison
    matches = (re.fullmatch(r"top(\d+)", name) for name in comparison.scores)
    sizes = sorted(int(match[1]) for match in matches if match)
    lines = []
    for summary in comparison.summaries:
        own = [size for size in sizes if summary.has(f"top{size}")]
        estimates = (summary.estimate(f"top{size}") for size in own)
        lines.append(line_of(summary.name, np.array(own), estimates))
    chart = Chart(Quantity("k", "K"), Quantity("accuracy", "Top-K accuracy", True), lines)
    caption = (
        "Top-K accuracy: how often the best beam is among the K that a policy ranks first. Bands "
        "are 95% intervals. A policy that ranks no beams is drawn only at K = 1."
    )
    if len(sizes) > 1:
        yield context.curves("top_k", caption, chart)


def histograms(context: FigureContext) -> Iterator[Plot]:
    if not context.steps:
        return
    for score in context.mapped:
        counted = {}
        for step in context.steps:
            samples = context.per_link(score, step)
            ends = np.array([np.quantile(sample, [0.01, 0.99]) for sample in samples.values()])
            low, high = min(ends.min(), 0), ends.max()
            edges = np.linspace(low, high if high > low else low + 1, _BINS + 1)
            counts = {
                name: np.histogram(sample.clip(edges[0], edges[-1]).astype(float), edges)[0]
                for name, sample in samples.items()
            }
            counted[step] = edges, counts
        caption = (
            f"{explained(score)} The bars count {plural(row_noun(context.comparison.manifest))}, "
            "each averaged over its repeats. Each row is scaled to its tallest bar, and the last "
            "bin holds everything beyond it."
        )
        draw = partial(histogram_rows, quantity_of(score), counted, context.styles)
        yield Plot(f"{score.name}_histogram", caption, draw)


def cdf(context: FigureContext) -> Iterator[Plot]:
    if context.comparison.ranking not in context.comparison.users_scores:
        yield _cdf_over_links(context, context.comparison.ranking)


def users_cdfs(context: FigureContext) -> Iterator[Plot]:
    for score in context.comparison.users_scores:
        yield _cdf_over_links(context, score)


def _cdf_over_links(context: FigureContext, score: Score) -> Plot:
    rows = plural(row_noun(context.comparison.manifest))
    lines = []
    for name, values in context.per_link(score).items():
        ranks = np.ceil(_SHARES * len(values) - 1e-9).astype(int)
        lines.append(Line(name, np.sort(values)[ranks - 1], _SHARES))
    shares = Quantity("share_of_links", f"{rows.capitalize()} (CDF)", True)
    chart = Chart(quantity_of(score), shares, lines)
    caption = f"{explained(score)} The curve gives the share of {rows} at or under each value."
    log = chart.x.needs_log_scale(np.median(line.x) for line in lines)
    return context.curves(f"{score.name}_cdf", caption, chart, log)


def gap_cdf(context: FigureContext) -> Iterator[Plot]:
    """Plan the distribution of the last gap over episodes, on a log axis that shows its tail."""
    used = max(np.flatnonzero(counts).max() for counts in _gap_counts(context.comparison).values())
    # The last bin holds every larger gap too, so it has no upper edge.
    last = min(max(used + 1, 1 / GAP_BIN_DB), GAP_BINS - 1)
    ends = np.unique(np.geomspace(1, last, 160).round().astype(int))
    yield _gap_cdf(context, "cdf", ends, log_x=True)


def linear_gap_cdf(context: FigureContext) -> Iterator[Plot]:
    """Plan that distribution on a linear axis, as 3GPP draws it, up to a typical 95% point."""
    typical_db = np.median(
        [policy.gap_quantile_db(0.95) for policy in context.comparison.summaries]
    )
    last = np.ceil(np.clip(typical_db, 3, 20)) / GAP_BIN_DB
    ends = np.unique(np.linspace(1, last, 160).round().astype(int))
    yield _gap_cdf(context, "cdf_linear", ends, log_x=False)


def _gap_counts(comparison: Comparison) -> dict[str, np.ndarray]:
    """Give the histogram of gaps at the horizon for each policy, and then for a reference line."""
    counts = {policy.name: policy.gap_counts[policy.slot(None)] for policy in comparison.summaries}
    references = comparison.references(comparison.task.tail_score)
    return counts | dict.fromkeys(references, comparison.summaries[0].gap_counts[-1])


def _gap_cdf(context: FigureContext, ending: str, ends: np.ndarray, log_x: bool) -> Plot:
    """Plan a CDF of the gap, with a point at the upper edge of each bin that `ends` numbers."""
    comparison = context.comparison
    score, policies = comparison.scores[comparison.task.tail_score], len(comparison.summaries)
    lines = [
        Line(name, ends * GAP_BIN_DB, counts.cumsum()[ends - 1] / counts.sum())
        for name, counts in _gap_counts(comparison).items()
    ]
    shares = Quantity("share_of_episodes", "Episodes (CDF)", True)
    chart = Chart(quantity_of(score), shares, lines[:policies], lines[policies:])
    caption = f"{explained(score)} The curve gives the share of episodes under each value."
    return context.curves(f"{score.name}_{ending}", caption, chart, log_x)
