"""How scores are spread over links, and the gap over single episodes."""

from collections.abc import Iterator

import numpy as np

from beamcli.report.drawing import rows
from beamcli.report.drawing.lines import Chart, Line, curves
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.drawing.scales import is_squashed
from beamcli.report.figures.subject import Subject, quantity_of
from beamcli.results.comparison import Comparison
from beamcli.simulator.scores import Score
from beamcli.simulator.totals import GAP_BIN_DB, GAP_BINS

_SHARES = np.linspace(0, 1, 201)[1:]
_AT_THE_LAST_STEP = {"n_regret": "simple_regret", "mean_gap_db": "final_gap_db"}


def ranking_and_last_step(comparison: Comparison) -> list[Score]:
    """The ranking score, and its twin of the last step alone where the best beam stays put."""
    last = None if comparison.task.moving else _AT_THE_LAST_STEP.get(comparison.metric)
    return [comparison.scores[name] for name in (comparison.metric, last) if name]


def histograms(subject: Subject) -> Iterator[Picture]:
    summaries = subject.comparison.summaries
    for score in ranking_and_last_step(subject.comparison) if subject.steps else ():
        samples = {
            step: {each.name: each.per_link(score.name, step) for each in summaries}
            for step in subject.steps
        }
        caption = (
            f"{score.title}: how many links have each value, averaged over repeats. Each row is "
            "scaled to its tallest bar, and the last bin takes everything beyond it."
        )
        name = f"{score.name}_histogram"
        yield rows.histograms(name, caption, quantity_of(score), samples, subject.looks)


def cdf(subject: Subject) -> Iterator[Picture]:
    score = subject.comparison.ranking
    lines = [
        Line(
            each.name,
            np.quantile(each.per_link(score.name), _SHARES, method="inverted_cdf"),
            _SHARES,
        )
        for each in subject.comparison.summaries
    ]
    chart = Chart(quantity_of(score), Quantity("share_of_links", "Links (CDF)", True), lines)
    caption = f"{score.title}: its cumulative distribution over links, averaged over repeats."
    log = is_squashed(np.median(line.x) for line in lines)
    yield curves(f"{score.name}_cdf", caption, chart, subject.looks, log)


def gap_cdf(subject: Subject) -> Iterator[Picture]:
    comparison = subject.comparison
    score, best = comparison.scores[comparison.task.tail_score], comparison.summaries[0]
    counts = {each.name: each.gap_counts[each.slot(None)] for each in comparison.summaries}
    if yardstick := comparison.task.tail_reference:
        counts[yardstick.legend] = best.gap_counts[-1]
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
    caption = f"{score.title}: the share of single episodes that are under each value."
    yield curves(f"{score.name}_cdf", caption, chart, subject.looks, log_x=True)
