"""What every kind of figure is given, and the helpers that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from beamcli.report.drawing.charts import Chart, Line, curves
from beamcli.report.drawing.colours import Styles, policy_styles
from beamcli.report.drawing.figure import Quantity
from beamcli.report.drawing.rendering import Plot
from beamcli.report.drawing.style import FigureStyle, figure_style
from beamcli.report.request import Request
from beamcli.results.comparison import Comparison
from beamcli.results.intervals import Estimate
from beamcli.results.tables import MEANINGS
from beamcli.simulator.scores import Score


@dataclass(frozen=True, eq=False)
class FigureContext:
    """A comparison to draw. `steps` are the steps of its histograms.

    `scores` names the scores that `report --score` asked for, if any.
    """

    comparison: Comparison
    styles: Styles
    steps: Sequence[int]
    scores: Sequence[str]

    @property
    def mapped(self) -> list[Score]:
        """The ranking score, and the task's matching score of the last step if it has one."""
        comparison = self.comparison
        last = dict(comparison.layout.last_step).get(comparison.metric)
        return [comparison.scores[name] for name in (comparison.metric, last) if name]

    def per_link(self, score: Score, step: int | None = None) -> dict[str, np.ndarray]:
        """Give each policy's score on every link, at one of `steps` or else at the horizon."""
        slot = -1 if step is None else self.steps.index(step)
        tables = self._per_link.items()
        return {name: table[score.name][slot] for name, table in tables if score.name in table}

    @cached_property
    def _per_link(self) -> dict[str, dict[str, np.ndarray]]:
        """All that `per_link` may give, as [policy][score][step], so that runs are read once."""
        steps, tables = [*self.steps, self.comparison.manifest.horizon], {}
        wanted = dict.fromkeys(score.name for score in self.mapped + self.comparison.users_scores)
        for summary in self.comparison.summaries:
            if names := list(filter(summary.has, wanted)):
                tables[summary.name] = dict(zip(names, summary.per_link(names, steps), strict=True))
        return tables

    def curves(self, name: str, caption: str, chart: Chart, log_x: bool = False) -> Plot:
        """Plan a figure with a line for each policy."""
        return Plot(name, caption, partial(curves, chart, self.styles, log_x))


def report_style(comparisons: Sequence[Comparison], request: Request) -> tuple[FigureStyle, Styles]:
    """Give the style of these comparisons' figures, and the style of each policy in them."""
    summaries = [summary for comparison in comparisons for summary in comparison.summaries]
    specs = {summary.name: summary.label for summary in summaries}
    stations = [name for summary in summaries for name in summary.manifest.data.stations]
    titles = [score.title for comparison in comparisons for score in comparison.scores.values()]
    texts = [*specs, *stations, *titles, *(comparison.title for comparison in comparisons)]
    style = figure_style(texts, request.settings.style, request.tex_labels)
    with style.applied():
        return style, policy_styles(specs)


def plotted_scores(comparison: Comparison, asked: Sequence[str]) -> list[Score]:
    """Choose the scores to draw against a setting: those asked for, or else the main ones."""
    users = [score.name for score in comparison.users_scores]
    wanted = asked or [comparison.metric, *users, *comparison.layout.plotted]
    return [comparison.scores[name] for name in dict.fromkeys(wanted) if name in comparison.scores]


def runs_of(comparison: Comparison) -> dict[str, str]:
    """Name the run behind each series of a comparison's figures, as `Plot.runs` takes them."""
    runs = {summary.name: summary.run_names for summary in comparison.summaries}
    return runs | {"": comparison.summaries[0].run_names}


def quantity_of(score: Score) -> Quantity:
    """Describe a score's axis. Only a score that is best near 0 may get a log scale."""
    return Quantity(score.name, score.title, score.format.endswith("%"), score.higher_is_better)


def explained(score: Score) -> str:
    """Give a score's title and meaning, as the first sentence of a caption."""
    return ": ".join(filter(None, [score.title, MEANINGS.get(score.name)])) + "."


def line_of(name: str, x: Any, estimates: Iterable[Estimate], is_joined: bool = True) -> Line:
    means, lows, highs = np.array(list(estimates), float).T
    return Line(name, x, means, lows, highs, is_joined)
