"""Scores against the steps of an episode."""

from collections.abc import Iterator

import numpy as np

from beamcli.report.drawing.lines import Chart, Line, curves
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.figures.subject import Subject, line_of, quantity_of
from beamcli.results.summary import Summary

_STEP = Quantity("step", "Step (readings)")
_BANDS = "Bands are 95% intervals, found at the checkpoints and interpolated between them."

# Policies that cycle over two or three beams would draw a zigzag in a narrower window.
_WINDOW_POINTS = 6
_MOST_WINDOWS = 100


def regret_over_time(subject: Subject) -> Iterator[Picture]:
    """Only where normalised regret ranks the policies."""
    if subject.comparison.metric != "n_regret":
        return
    lines = []
    for summary in subject.comparison.summaries:
        steps, counts, normalised, _ = summary.curve()
        lines.append(_banded(summary, "n_regret", steps, normalised.cumsum() / counts.cumsum()))
    chart = Chart(_STEP, Quantity("n_regret", "Normalised regret so far"), lines)
    caption = f"Normalised regret, averaged up to each step; random play scores 1. {_BANDS}"
    yield curves("regret_over_time", caption, chart, subject.looks)


def cumulative_regret(subject: Subject) -> Iterator[Picture]:
    lines = []
    for summary in subject.comparison.summaries:
        steps, _, _, gaps_db = summary.curve()
        episodes = summary.counts.sum() * summary.manifest.settings.repeats
        lines.append(_banded(summary, "regret_db", steps, gaps_db.cumsum() / episodes))
    chart = Chart(_STEP, Quantity("regret_db", "Cumulative regret (dB)"), lines)
    caption = f"The sum of the gaps up to each step, averaged over episodes. {_BANDS}"
    yield curves("cumulative_regret", caption, chart, subject.looks)


def gap_over_time(subject: Subject) -> Iterator[Picture]:
    lines = []
    for summary in subject.comparison.summaries:
        steps, counts, _, gaps_db = summary.curve()
        window = _WINDOW_POINTS * -(-len(steps) // (_WINDOW_POINTS * _MOST_WINDOWS))
        window = window if len(steps) > 4 * window else 1
        starts = np.arange(0, len(steps), window)
        middles = np.add.reduceat(steps, starts) / np.diff(starts, append=len(steps))
        means_db = np.add.reduceat(gaps_db, starts) / np.add.reduceat(counts, starts)
        lines.append(Line(summary.name, middles, means_db))
    width = window * int(steps[0])
    step = _STEP._replace(title=_STEP.title + f", in windows of {width:,}" * (width > 1))
    caption = "The mean gap against time" + f", averaged over each {width:,} steps" * (width > 1)
    chart = Chart(step, Quantity("gap_db", "Gap to the best (dB)"), lines)
    yield curves("gap_over_time", f"{caption}.", chart, subject.looks)


def scores_over_probes(subject: Subject) -> Iterator[Picture]:
    """The scores of the beam that each policy would choose, were it stopped at each checkpoint."""
    summaries = subject.comparison.summaries

    def line(name: str, summary: Summary, metric: str) -> Line:
        steps = summary.checkpoints
        return line_of(name, np.array(steps), (summary.estimate(metric, step) for step in steps))

    for score in subject.plotted:
        chart = Chart(
            Quantity("probes_allowed", f"Probes, of a budget of {summaries[0].manifest.horizon:,}"),
            quantity_of(score),
            [line(each.name, each, score.name) for each in summaries if each.has(score.name)],
            [
                line(legend, summaries[0], name)._replace(low=None, high=None)
                for legend, name in subject.reference_lines(score).items()
            ],
        )
        caption = (
            f"{score.title} against probes, with 95% intervals. Each policy is stopped early; one "
            "that plans for its budget may do better if it is given the smaller one as --horizon."
        )
        yield curves(f"{score.name}_over_probes", caption, chart, subject.looks)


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
