"""What every kind of figure is given, and the names of figures' files."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from beamcli.declarations import shown
from beamcli.report.drawing.charts import Line
from beamcli.report.drawing.figure import Quantity
from beamcli.report.drawing.style import Styles, figure_style, policy_styles
from beamcli.results.comparison import Comparison
from beamcli.results.intervals import Estimate
from beamcli.results.naming import Names
from beamcli.results.tables import MEANINGS
from beamcli.simulator.scores import Score

_MOST_BYTES = 160
_PREFIXES = {"scenario": "", "task": "", "horizon": "T"}


@dataclass(frozen=True, eq=False)
class FigureContext:
    """A comparison to draw. `steps` are those of its histograms; `scores` were asked for."""

    comparison: Comparison
    styles: Styles
    names: Names
    steps: Sequence[int]
    scores: Sequence[str]

    @property
    def plotted(self) -> list[Score]:
        """The scores to draw against a setting: those asked for, or else the task's choice."""
        comparison = self.comparison
        wanted = self.scores or [comparison.metric, *comparison.layout.plotted]
        return [
            comparison.scores[name] for name in dict.fromkeys(wanted) if name in comparison.scores
        ]

    def reference_lines(self, score: Score) -> dict[str, str]:
        """The lines of reference for a score: each one's legend, and the score that holds it."""
        return self.comparison.references(score.name)


@contextmanager
def report_style(comparisons: Sequence[Comparison], styles: Sequence[str]) -> Iterator[Styles]:
    """Matplotlib's settings for the figures of these comparisons, and each policy's style."""
    summaries = [summary for comparison in comparisons for summary in comparison.summaries]
    specs = {summary.name: summary.label for summary in summaries}
    stations = [name for summary in summaries for name in summary.manifest.data.stations]
    with figure_style([*specs, *stations, *(each.title for each in comparisons)], styles):
        yield policy_styles(specs)


def quantity_of(score: Score) -> Quantity:
    return Quantity(score.name, score.title, score.format.endswith("%"))


def explained(score: Score) -> str:
    """A score's title and meaning, as a caption opens."""
    return (
        f"{score.title}: {MEANINGS[score.name]}." if score.name in MEANINGS else f"{score.title}."
    )


def line_of(name: str, x: Any, estimates: Iterable[Estimate]) -> Line:
    return Line(name, x, *np.array(list(estimates), float).T)


def distinguishing_settings(comparison: Comparison, others: Iterable[Comparison]) -> dict[str, Any]:
    """Its site, task and horizon, and what tells it from others of its site and task."""
    own = comparison.coordinates
    siblings = [
        other.coordinates
        for other in others
        if (other.site, other.task) == (comparison.site, comparison.task)
    ]
    differing = {
        name: value
        for name, value in own.items()
        if value is not None and any(other[name] != value for other in siblings)
    }
    older = {"simulator": comparison.manifest.simulator_digest[:6]}
    always = {name: own[name] for name in _PREFIXES}
    return always | differing | (older if comparison.is_outdated else {})


def file_stem(settings: dict[str, Any], subject: str, taken: Container[str]) -> str:
    """As in munich_28ghz_static_T200_noise_db_1_ranking. `taken` holds stems in lower case,
    since some file systems take names that differ in case for one."""
    words = [_PREFIXES.get(name, f"{name}_") + shown(value) for name, value in settings.items()]
    prefix = "_".join(map(_plain, words)).encode()[:_MOST_BYTES].decode(errors="ignore")
    wanted = f"{prefix}_{_plain(subject)}".lstrip("_-.")
    stems = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
    return next(stem for stem in stems if stem.lower() not in taken)


def _plain(word: str) -> str:
    return re.sub(r"[^\w.-]+", "_", word).strip("_")
