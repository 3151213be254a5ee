"""Choosing which figures a report draws: those of its parameter studies and of its comparisons."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.report.drawing.colours import Styles
from beamcli.report.drawing.rendering import Plot
from beamcli.report.figures import scores, sites
from beamcli.report.figures.context import FigureContext, runs_of
from beamcli.report.figures.studies import study_plots
from beamcli.report.file_names import FileNames, distinguishing_settings
from beamcli.report.studies import ParameterStudy, timed_studies
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import experiment_of
from beamcli.settings.reporting import ReportSettings

# The kinds of figure, by the names that layouts give them.
KINDS: dict[str, Callable[[FigureContext], Iterator[Plot]]] = {
    plan.__name__: plan
    for plan in (
        *(scores.ranking, scores.time, scores.events, scores.scores_over_probes, scores.top_k),
        *(scores.regret_over_time, scores.cumulative_regret, scores.gap_over_time),
        *(scores.histograms, scores.cdf, scores.gap_cdf, scores.linear_gap_cdf),
        *(sites.maps, sites.learning_curves, sites.learned_map),
    )
}

# Without --all-figures, studies get at most so many figures in all, and comparisons so many.
_MOST_OF_STUDIES, _MOST_OF_COMPARISONS = 24, 60
# If a site has more comparisons of one task than this, only the most typical gets its own figures.
_MOST_POINTS_IN_FULL = 2
_PAPER_STEP = 50


class Gallery(NamedTuple):
    """The planned figures, named as their files are. `is_whole` is false if studies lack some."""

    studies: list[Plot]
    details: dict[Comparison, list[Plot]]
    is_whole: bool

    @property
    def plots(self) -> list[Plot]:
        return [*self.studies, *(plot for plots in self.details.values() for plot in plots)]


def plan_gallery(
    comparisons: Sequence[Comparison],
    studies: Sequence[ParameterStudy],
    settings: ReportSettings,
    styles: Styles,
) -> Gallery:
    """Plan the figures of the studies, the most typical first, and then those of comparisons."""
    names = FileNames()
    steps = {comparison: _steps_of(comparison, settings.step) for comparison in comparisons}
    if missing := set(settings.step).difference(*steps.values()):
        raise BeamcliError(f"No run reaches step {min(missing)}.")

    by_setting = defaultdict(list)
    for study in sorted(
        [*timed_studies(comparisons), *studies],
        key=lambda study: min(map(_distance_from_defaults, study.comparisons)),
    ):
        by_setting[study.setting, study.comparisons[0].task].append(study)
    # The settings take turns, so that each gets a figure before any gets a second.
    ordered = filter(None, chain.from_iterable(zip_longest(*by_setting.values())))
    planned = (
        plot._replace(name=names.stem(study.held, plot.name))
        for study in ordered
        for plot in study_plots(study, settings.score, styles)
    )
    of_studies = list(islice(planned, None if settings.all_figures else _MOST_OF_STUDIES))
    is_whole = next(planned, None) is None

    details: dict[Comparison, list[Plot]] = {}
    held = distinguishing_settings(comparisons)
    most = None if settings.all_figures else _MOST_OF_COMPARISONS
    for comparison in comparisons if settings.all_figures else _typical(comparisons, studies):
        if most is None or sum(map(len, details.values())) < most:
            context = FigureContext(comparison, styles, steps[comparison], settings.score)
            own, runs = held[comparison], runs_of(comparison)
            details[comparison] = [
                plot._replace(name=names.stem(own, plot.name), runs=runs)
                for plot in islice(figures_of(context), most)
            ]
    gallery = Gallery(of_studies, details, is_whole)
    if settings.step and not any("_histogram" in plot.name for plot in gallery.plots):
        raise BeamcliError("--step picks the steps of histograms, and this report has none.")
    return gallery


def figures_of(context: FigureContext) -> Iterator[Plot]:
    """Plan the figures that the task's layout names, and the distribution of each user's score."""
    for kind in context.comparison.layout.figures:
        yield from KINDS[kind](context)
    yield from scores.users_cdfs(context)


def _typical(
    comparisons: Sequence[Comparison], studies: Sequence[ParameterStudy]
) -> list[Comparison]:
    """Leave out all but one point of the large parameter studies on each site and task."""
    families: dict[tuple, dict[Comparison, None]] = defaultdict(dict)
    for study in studies:
        if study.setting != "scenario" and len(study.comparisons) > 1:
            for point in study.comparisons:
                families[point.site, point.task][point] = None
    left_out = set()
    for family in families.values():
        if len(family) > _MOST_POINTS_IN_FULL:
            least = min(map(_distance_from_defaults, family))
            plainest = [point for point in family if _distance_from_defaults(point) == least]
            left_out |= family.keys() - {plainest[len(plainest) // 2]}
    return [comparison for comparison in comparisons if comparison not in left_out]


def _distance_from_defaults(comparison: Comparison) -> tuple[int, int]:
    """Sort by the longest horizon, and then by the fewest changed settings."""
    manifest = comparison.manifest
    return -manifest.horizon, len(experiment_of(manifest).keys() - {"horizon"})


def _steps_of(comparison: Comparison, asked: Sequence[int]) -> list[int]:
    """Choose the steps of a comparison's histograms."""
    horizon = comparison.manifest.horizon
    kept = set.intersection(*(set(summary.checkpoints) for summary in comparison.summaries))
    for step in asked:
        if step <= horizon and step not in kept:
            raise BeamcliError(
                f"Step {step} was not kept for {comparison.title}. Choose among "
                f"{shown(sorted(kept))}, or run again with --checkpoint {step}."
            )
    return sorted(kept.intersection(asked or (_PAPER_STEP, horizon)))
