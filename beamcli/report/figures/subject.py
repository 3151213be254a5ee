"""What every kind of figure is given, and the steps that several kinds share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from beamcli.report.drawing.lines import Line
from beamcli.report.drawing.looks import Looks, looks_of
from beamcli.report.drawing.picture import Quantity
from beamcli.report.drawing.style import figure_style
from beamcli.results.bootstrap import Estimate
from beamcli.results.comparison import Comparison
from beamcli.results.naming import Names
from beamcli.simulator.scores import Score


@dataclass(frozen=True, eq=False)
class Subject:
    """A comparison to draw. `steps` are those of its histograms; `scores` were asked for."""

    comparison: Comparison
    looks: Looks
    names: Names
    steps: Sequence[int]
    scores: Sequence[str]

    @property
    def plotted(self) -> list[Score]:
        """The scores to draw against a setting: those asked for, or else the task's choice."""
        comparison = self.comparison
        wanted = self.scores or [comparison.metric, *comparison.task.layout.plotted]
        return [
            comparison.scores[name] for name in dict.fromkeys(wanted) if name in comparison.scores
        ]

    def reference_lines(self, score: Score) -> dict[str, str]:
        """The lines of reference for a score: each one's legend, and the score that holds it."""
        return {
            each.legend: each.score
            for each in self.comparison.task.layout.reference_lines
            if each.bounds == score.name and each.score in self.comparison.scores
        }


@contextmanager
def report_style(comparisons: Sequence[Comparison], styles: Sequence[str]) -> Iterator[Looks]:
    """Matplotlib's settings for the figures of these comparisons, and each policy's look."""
    summaries = [summary for comparison in comparisons for summary in comparison.summaries]
    specs = {summary.name: summary.label for summary in summaries}
    stations = [name for summary in summaries for name in summary.manifest.data.stations]
    with figure_style([*specs, *stations, *(each.title for each in comparisons)], styles):
        yield looks_of(specs)


def quantity_of(score: Score) -> Quantity:
    return Quantity(score.name, score.title, score.format.endswith("%"))


def line_of(name: str, x: Any, estimates: Iterable[Estimate]) -> Line:
    return Line(name, x, *np.array(list(estimates), float).T)
