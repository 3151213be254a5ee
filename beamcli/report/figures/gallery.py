"""Which figures a report draws: those of its sweeps first, and then each comparison's."""

import base64
import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from beamcli.declarations import shown
from beamcli.report.drawing.figure import DataFigure, render
from beamcli.report.figures import scores, sites
from beamcli.report.figures.context import FigureContext, distinguishing_settings, file_stem
from beamcli.report.figures.sweeps import Sweep, find_sweeps, policy_sweep_figures, sweep_figures
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import experiment_of

# The kinds of figure, by the names that tasks declare in their layouts.
KINDS: dict[str, Callable[[FigureContext], Iterator[DataFigure]]] = {
    "ranking": scores.ranking,
    "time": scores.time,
    "events": scores.events,
    "regret_over_time": scores.regret_over_time,
    "cumulative_regret": scores.cumulative_regret,
    "gap_over_time": scores.gap_over_time,
    "scores_over_probes": scores.scores_over_probes,
    "histograms": scores.histograms,
    "cdf": scores.cdf,
    "gap_cdf": scores.gap_cdf,
    "maps": sites.maps,
    "learning_curves": sites.learning_curves,
    "learned_map": sites.learned_map,
}

FIGURES_FOLDER = "figures"

# A sweep of more points than this has the figures of only one of them drawn.
_MOST_POINTS_IN_FULL = 2
# Figures are drawn several at a time, and each takes megabytes until it is let go.
_MOST_WAITING = 24


def figures_of(context: FigureContext) -> Iterator[DataFigure]:
    """The sweeps of the policies' own settings, and then the figures that the task declares."""
    yield from policy_sweep_figures(context)
    for kind in context.comparison.layout.figures:
        yield from KINDS[kind](context)


class EmbeddedFigure(NamedTuple):
    """A figure as the page embeds it."""

    name: str
    caption: str
    wide: bool
    png_base64: str


class Gallery:
    """`sweeps` are the figures of sweeps, `details` those of each comparison, and `files` both."""

    def __init__(self, contexts: Sequence[FigureContext], all_figures: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.sweeps: list[EmbeddedFigure] = []
        self.details: list[list[EmbeddedFigure]] = [[] for _ in contexts]
        self._stems: set[str] = set()
        self._waiting: list[tuple[list[EmbeddedFigure], str, DataFigure]] = []
        self._comparisons = [context.comparison for context in contexts]
        sweeps = find_sweeps(contexts)
        skipped = [] if all_figures else _lesser_points(sweeps)
        for sweep in sweeps:
            self._add_sweep(sweep)
        for context, section in zip(contexts, self.details, strict=True):
            if context not in skipped:
                self._add(section, figures_of(context), self._distinguishing(context.comparison))
        self._draw_waiting()

    def _add_sweep(self, sweep: Sweep) -> None:
        held = self._distinguishing(next(iter(sweep.contexts.values())).comparison)
        held = {name: value for name, value in held.items() if name not in sweep.settings}
        words = [
            value if name in ("scenario", "task") else f"{name} {shown(value)}"
            for name, value in held.items()
        ]
        self._add(self.sweeps, sweep_figures(sweep, ", ".join(words)), held)

    def _distinguishing(self, comparison: Comparison) -> dict[str, Any]:
        return distinguishing_settings(comparison, self._comparisons)

    def _add(
        self,
        section: list[EmbeddedFigure],
        drawings: Iterable[DataFigure],
        settings: dict[str, Any],
    ) -> None:
        for drawing in drawings:
            stem = file_stem(settings, drawing.name, self._stems)
            self._stems.add(stem.lower())
            self._waiting.append((section, stem, drawing))
            if len(self._waiting) == _MOST_WAITING:
                self._draw_waiting()
                gc.collect()  # Figures are cycles, and a command seldom collects by itself.

    def _draw_waiting(self) -> None:
        drawn = render([drawing for _, _, drawing in self._waiting])
        for (section, stem, drawing), contents in zip(self._waiting, drawn, strict=True):
            self.files |= {f"{FIGURES_FOLDER}/{stem}{end}": each for end, each in contents.items()}
            png_base64 = base64.b64encode(contents[".png"]).decode()
            wide = drawing.figure.get_figwidth() > 4
            section.append(EmbeddedFigure(stem, drawing.caption, wide, png_base64))
        self._waiting.clear()


def _lesser_points(sweeps: Sequence[Sweep]) -> list[FigureContext]:
    """Of each large sweep on one site, all points but one."""
    families: dict[tuple, dict[FigureContext, None]] = defaultdict(dict)
    for sweep in (sweep for sweep in sweeps if "scenario" not in sweep.settings):
        for context in sweep.contexts.values():
            comparison = context.comparison
            families[comparison.site, comparison.task][context] = None
    lesser = []
    for family in families.values():
        if len(family) > _MOST_POINTS_IN_FULL:
            plainest = [
                each
                for each in family
                if _distance_from_defaults(each) == min(map(_distance_from_defaults, family))
            ]
            lesser += [each for each in family if each is not plainest[len(plainest) // 2]]
    return lesser


def _distance_from_defaults(context: FigureContext) -> tuple[int, int]:
    """Least for the longest horizon, and then for the fewest changed settings."""
    manifest = context.comparison.manifest
    return -manifest.horizon, len(experiment_of(manifest).keys() - {"horizon"})
