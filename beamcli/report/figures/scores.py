"""One comparison's scores: ranked, against the steps, and spread over links and episodes."""

from collections.abc import Iterator

import numpy as np

from beamcli.report.drawing.charts import Chart, Line, curves, dots, histogram_rows
from beamcli.report.drawing.figure import DataFigure, Quantity
from beamcli.report.figures.context import FigureContext, explained, line_of, quantity_of
from beamcli.results.comparison import Comparison
from beamcli.results.intervals import Estimate
from beamcli.results.summary import Summary
from beamcli.simulator.scores import Score
from beamcli.simulator.totals import GAP_BIN_DB, GAP_BINS

_STEP = Quantity("step", "Step (readings)")
_BANDS = "Bands are 95% intervals, found at the checkpoints and interpolated between them."

# Policies that cycle over two or three beams would draw a zigzag in a narrower window.
_WINDOW_POINTS = 6
_MOST_WINDOWS = 100

_SHARES = np.linspace(0, 1, 201)[1:]
_AT_THE_LAST_STEP = {"n_regret": "simple_regret", "mean_gap_db": "final_gap_db"}


def ranking(context: FigureContext) -> Iterator[DataFigure]:
    score, summaries = context.comparison.ranking, context.comparison.summaries
    if len(summaries) == 1:
        return
    yield dots(
        "ranking",
        f"{explained(score)} {'Higher' if score.higher_is_better else 'Lower'} is better, and bars "
        "are 95% intervals.",
        {quantity_of(score): {each.name: each.estimate(score.name) for each in summaries}},
        context.styles,
        {
            legend: summaries[0].mean(name)
            for legend, name in context.reference_lines(score).items()
        },
    )


def time(context: FigureContext) -> Iterator[DataFigure]:
    costs = {each.name: Estimate(each.step_ns, None, None) for each in context.comparison.summaries}
    if len(costs) == 1:
        return
    yield dots(
        "time",
        "Time per step, with noise, environment and scoring, on the machine that ran each policy.",
        {Quantity("step_ns", "CPU time per step (ns)"): costs},
        context.styles,
    )


def events(context: FigureContext) -> Iterator[DataFigure]:
    """The task's headline scores, side by side."""
    comparison = context.comparison
    if len(comparison.summaries) == 1:
        return
    panels = {
        quantity_of(comparison.scores[name]): {
            each.name: each.estimate(name) for each in comparison.summaries
        }
        for name in comparison.layout.headline
        if name in comparison.scores
    }
    if comparison.summaries[0].recovery_steps() is not None:
        panels[Quantity("recovery_steps", "Recovery (steps)")] = {
            each.name: Estimate(each.recovery_steps() or 0.0, None, None)
            for each in comparison.summaries
        }
    caption = (
        "What happens along a route, with 95% intervals. Recovery has none, and ends at the first "
        "good step, which random play also finds soon."
    )
    yield dots("events", caption, panels, context.styles)


def step_axis(comparison: Comparison) -> Quantity:
    return Quantity("step", "Burst") if comparison.task.predicting else _STEP


def regret_over_time(context: FigureContext) -> Iterator[DataFigure]:
    """Only where normalised regret ranks the policies."""
    if context.comparison.metric != "n_regret":
        return
    lines = []
    for summary in context.comparison.summaries:
        steps, counts, normalised, _ = summary.curve()
        lines.append(_banded(summary, "n_regret", steps, normalised.cumsum() / counts.cumsum()))
    chart = Chart(_STEP, Quantity("n_regret", "Normalised regret so far"), lines)
    caption = f"{explained(context.comparison.ranking)} It is averaged up to each step. {_BANDS}"
    yield curves("regret_over_time", caption, chart, context.styles)


def cumulative_regret(context: FigureContext) -> Iterator[DataFigure]:
    lines = []
    for summary in context.comparison.summaries:
        steps, _, _, gaps_db = summary.curve()
        episodes = summary.counts.sum() * summary.manifest.settings.repeats
        lines.append(_banded(summary, "regret_db", steps, gaps_db.cumsum() / episodes))
    chart = Chart(_STEP, Quantity("regret_db", "Cumulative regret (dB)"), lines)
    caption = (
        f"Cumulative regret: the dB lost against the best beam, summed up to each step. {_BANDS}"
    )
    yield curves("cumulative_regret", caption, chart, context.styles)


def gap_over_time(context: FigureContext) -> Iterator[DataFigure]:
    lines = []
    for summary in context.comparison.summaries:
        steps, counts, _, gaps_db = summary.curve()
        window = _WINDOW_POINTS * -(-len(steps) // (_WINDOW_POINTS * _MOST_WINDOWS))
        window = window if len(steps) > 4 * window else 1
        starts = np.arange(0, len(steps), window)
        middles = np.add.reduceat(steps, starts) / np.diff(starts, append=len(steps))
        means_db = np.add.reduceat(gaps_db, starts) / np.add.reduceat(counts, starts)
        lines.append(Line(summary.name, middles, means_db))
    width = window * int(steps[0])
    step = step_axis(context.comparison)
    caption = "The gap against time: how far the choice is below the best, on average"
    if width > 1:
        step = step._replace(title=f"{step.title}, in windows of {width:,}")
    chart = Chart(step, Quantity("gap_db", "Gap to the best (dB)"), lines)
    yield curves("gap_over_time", f"{caption}.", chart, context.styles)


def scores_over_probes(context: FigureContext) -> Iterator[DataFigure]:
    """The scores of the beam that each policy would choose, were it stopped at each checkpoint."""
    summaries = context.comparison.summaries

    def line(name: str, summary: Summary, metric: str) -> Line:
        steps = summary.checkpoints
        return line_of(name, np.array(steps), (summary.estimate(metric, step) for step in steps))

    for score in context.plotted:
        chart = Chart(
            Quantity("probes_allowed", f"Probes, of a budget of {summaries[0].manifest.horizon:,}"),
            quantity_of(score),
            [line(each.name, each, score.name) for each in summaries if each.has(score.name)],
            [
                line(legend, summaries[0], name)._replace(low=None, high=None)
                for legend, name in context.reference_lines(score).items()
            ],
        )
        caption = (
            f"{explained(score)} Bands are 95% intervals. Each policy is stopped early; one that "
            "plans for its budget may do better if it is given the smaller one as --horizon."
        )
        yield curves(f"{score.name}_over_probes", caption, chart, context.styles)


def _banded(summary: Summary, metric: str, steps: np.ndarray, values: np.ndarray) -> Line:
    """Only checkpoints have intervals. Between them, the band keeps its proportion to the line."""
    means, *bounds = np.array(
        [summary.estimate(metric, step) for step in summary.checkpoints], float
    ).T
    low, high = (
        values * np.interp(steps, summary.checkpoints, bound / means.clip(1e-300), left=np.nan)
        for bound in bounds
    )
    return Line(summary.name, steps, values, low, high)


def ranking_and_last_step(comparison: Comparison) -> list[Score]:
    """The ranking score, and its twin of the last step alone where the best beam stays put."""
    last = None if comparison.task.moving else _AT_THE_LAST_STEP.get(comparison.metric)
    return [comparison.scores[name] for name in (comparison.metric, last) if name]


def histograms(context: FigureContext) -> Iterator[DataFigure]:
    summaries = context.comparison.summaries
    scores = ranking_and_last_step(context.comparison) if context.steps else []
    names = [score.name for score in scores]
    values = {each.name: each.per_link(names, context.steps) for each in summaries if scores}
    for place, score in enumerate(scores):
        samples = {
            step: {name: each[place, slot] for name, each in values.items()}
            for slot, step in enumerate(context.steps)
        }
        caption = (
            f"{explained(score)} The bars count links, each averaged over its repeats. Each row is "
            "scaled to its tallest bar, and the last bin takes everything beyond it."
        )
        name = f"{score.name}_histogram"
        yield histogram_rows(name, caption, quantity_of(score), samples, context.styles)


def cdf(context: FigureContext) -> Iterator[DataFigure]:
    score, horizon = context.comparison.ranking, context.comparison.manifest.horizon
    lines = [
        Line(
            each.name,
            np.quantile(each.per_link([score.name], [horizon]), _SHARES, method="inverted_cdf"),
            _SHARES,
        )
        for each in context.comparison.summaries
    ]
    chart = Chart(quantity_of(score), Quantity("share_of_links", "Links (CDF)", True), lines)
    caption = f"{explained(score)} The curve gives the share of links that are under each value."
    log = chart.x.is_squashed(np.median(line.x) for line in lines)
    yield curves(f"{score.name}_cdf", caption, chart, context.styles, log)


def gap_cdf(context: FigureContext) -> Iterator[DataFigure]:
    comparison = context.comparison
    score, best = comparison.scores[comparison.task.tail_score], comparison.summaries[0]
    counts = {each.name: each.gap_counts[each.slot(None)] for each in comparison.summaries}
    for legend in comparison.references(score.name):
        counts[legend] = best.gap_counts[-1]
    # The last bin takes every gap beyond it, so it has no upper edge.
    last = min(max(np.flatnonzero(each).max() for each in counts.values()) + 1, GAP_BINS - 1)
    ends = np.unique(np.geomspace(1, max(last, 1 / GAP_BIN_DB), 160).round().astype(int))
    lines = [
        Line(name, ends * GAP_BIN_DB, each.cumsum()[ends - 1] / each.sum())
        for name, each in counts.items()
    ]
    shares = Quantity("share_of_episodes", "Episodes (CDF)", True)
    policies = len(comparison.summaries)
    chart = Chart(quantity_of(score), shares, lines[:policies], lines[policies:])
    caption = f"{explained(score)} The curve gives the share of episodes that are under each value."
    yield curves(f"{score.name}_cdf", caption, chart, context.styles, log_x=True)
