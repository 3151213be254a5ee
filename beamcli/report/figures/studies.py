"""Figures of a score against a varied setting, or against the time that alignment takes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from beamcli.report.drawing.charts import Chart, Line, curves, points
from beamcli.report.drawing.colours import Styles
from beamcli.report.drawing.figure import Quantity
from beamcli.report.drawing.rendering import Plot
from beamcli.report.figures.context import explained, line_of, plotted_scores, quantity_of
from beamcli.report.studies import ALIGNMENT_TIME, POLICY_PREFIX, ParameterStudy
from beamcli.results.layouts import EXHAUSTIVE_SWEEP
from beamcli.results.summary import Summary
from beamcli.simulator.scores import Score


def study_plots(study: ParameterStudy, asked: Sequence[str], styles: Styles) -> Iterator[Plot]:
    """Plan a figure for each of the scores `asked` for, or else for the task's main scores."""
    first = study.comparisons[0]
    if study.setting == ALIGNMENT_TIME or study.setting.startswith(POLICY_PREFIX):
        asked = asked or [first.metric, *(score.name for score in first.users_scores)]
    scores = {
        score.name: score
        for comparison in study.comparisons
        for score in plotted_scores(comparison, asked)
        if score.name != study.setting and study.ranked(score)
    }
    # A line whose name is no run's name, as in a study of a policy, takes one of its runs' styles.
    styles = {
        name: styles.get(name) or styles[min(summary.name for summary in results.values())]
        for name, results in study.series.items()
    }
    plan = _against_time if study.setting == ALIGNMENT_TIME else _against_setting
    return (plan(study, score, styles) for score in scores.values())


def _against_setting(study: ParameterStudy, score: Score, styles: Styles) -> Plot:
    ranked, references = study.ranked(score), study.references(score)
    chart = Chart(
        Quantity(study.setting.removeprefix(POLICY_PREFIX), study.title),
        quantity_of(score),
        [
            _line(name, list(results), list(results.values()), score)
            for name, results in ranked.items()
        ],
        [
            Line(legend, list(results), np.array([run.mean(metric) for run in results.values()]))
            for legend, (metric, results) in references.items()
        ],
    )
    sources = ranked | {legend: results for legend, (_, results) in references.items()}
    return Plot(
        f"{score.name}_against_{study.setting}",
        f"{explained(score)} It is drawn with 95% intervals, for {study.conditions}.",
        partial(points, chart, styles, study.texts),
        {name: [run.run_names for run in results.values()] for name, results in sources.items()},
    )


def _against_time(study: ParameterStudy, score: Score, styles: Styles) -> Plot:
    """Plot a score against the mean alignment time, with the exhaustive sweep as one point."""
    lines, marks, runs = [], {}, dict[str, str | list[str]]()
    for name, results in study.ranked(score).items():
        ordered = sorted(results.values(), key=lambda summary: summary.mean(ALIGNMENT_TIME))
        times_ms = [summary.mean(ALIGNMENT_TIME) for summary in ordered]
        lines.append(_line(name, np.array(times_ms), ordered, score))
        runs[name] = [summary.run_names for summary in ordered]
    for rounds in study.values:
        # A policy may stop early, so the rounds are marked at the longest time that they took.
        own = [results[rounds] for results in study.series.values() if rounds in results]
        marks[max(summary.mean(ALIGNMENT_TIME) for summary in own)] = rounds
    first, sweep = study.comparisons[0], []
    if metric := first.references(score.name).get(EXHAUSTIVE_SWEEP):
        source = first.summaries[0]
        time_ms = source.mean(first.references(ALIGNMENT_TIME)[EXHAUSTIVE_SWEEP])
        sweep = [Line(EXHAUSTIVE_SWEEP, np.array([time_ms]), np.array([source.mean(metric)]))]
        runs[EXHAUSTIVE_SWEEP] = source.run_names
    chart = Chart(quantity_of(first.scores[ALIGNMENT_TIME]), quantity_of(score), lines, sweep)
    log = chart.x.needs_log_scale(np.concatenate([line.x for line in (*lines, *sweep)]))
    return Plot(
        f"{score.name}_against_{ALIGNMENT_TIME}",
        f"{explained(score)} It is drawn with 95% intervals against the time of the probes and "
        f"reports, for {study.conditions}. The numbers at the top give the probes in each round.",
        partial(curves, chart, styles, log, marks),
        runs,
    )


def _line(name: str, x: Any, summaries: list[Summary], score: Score) -> Line:
    """Make a policy's line. Its points are not joined if it is a search that does not fit."""
    estimates = [summary.estimate(score.name) for summary in summaries]
    return line_of(name, x, estimates, all(summary.fits for summary in summaries))
