"""The kinds of figure, by the names that tasks declare in `figures`."""

from collections.abc import Callable, Iterator

from beamcli.report.drawing.picture import Picture
from beamcli.report.figures import distributions, learning, maps, progress, rankings, trends
from beamcli.report.figures.subject import Subject

KINDS: dict[str, Callable[[Subject], Iterator[Picture]]] = {
    "ranking": rankings.ranking,
    "time": rankings.time,
    "events": rankings.events,
    "regret_over_time": progress.regret_over_time,
    "cumulative_regret": progress.cumulative_regret,
    "gap_over_time": progress.gap_over_time,
    "scores_over_probes": progress.scores_over_probes,
    "histograms": distributions.histograms,
    "cdf": distributions.cdf,
    "gap_cdf": distributions.gap_cdf,
    "maps": maps.maps,
    "learning_curves": learning.learning_curves,
    "learned_map": learning.learned_map,
}


def pictures_of(subject: Subject) -> Iterator[Picture]:
    """The trends of the policies' own settings, and then the figures that the task declares."""
    yield from trends.policy_trends(subject)
    for kind in subject.comparison.task.layout.figures:
        yield from KINDS[kind](subject)
