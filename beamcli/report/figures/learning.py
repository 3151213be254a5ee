"""What a station gains from the users that it has served."""

from collections.abc import Iterator

import numpy as np

from beamcli.report.drawing import rasters
from beamcli.report.drawing.lines import Chart, Line, curves
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.figures.maps import Ground, ground_of
from beamcli.report.figures.subject import Subject, line_of, quantity_of
from beamcli.results.bootstrap import estimate
from beamcli.results.summary import Summary

# Users are averaged in bins that end at 10, 20, 50, 100, ... users served.
_BIN_ENDS = np.outer(10 ** np.arange(1, 9), [1, 2, 5]).ravel()
_MAPPED_POLICIES = 4


def learning_curves(subject: Subject) -> Iterator[Picture]:
    comparison = subject.comparison
    served = Quantity("users_served", "Users served, in bins")
    for score in (comparison.ranking, comparison.scores["first_gap_db"]):
        lines = [_against_users(summary, score.name) for summary in comparison.summaries]
        caption = (
            f"{score.title} against the users that a station has served. Each point is the mean "
            "of a bin, which ends at 10, 20, 50, ... users, over the stations that reach it. "
            "Bands are 95% intervals that resample "
            "whole histories, each one station's one repeat."
        )
        chart = Chart(served, quantity_of(score), lines)
        yield curves(f"{score.name}_over_users", caption, chart, subject.looks, log_x=True)


def learned_map(subject: Subject) -> Iterator[Picture]:
    """The beam that each policy tries first is what it expects of a place before any reading."""
    if (ground := ground_of(subject.comparison)) is None:
        return
    summaries = subject.comparison.summaries[:_MAPPED_POLICIES]
    values = {"Best beam (the truth)": _when_served_last(summaries[0], "best_beam", ground)}
    values |= {each.name: _when_served_last(each, "first_beam", ground) for each in summaries}
    caption = (
        "What each station has learned: the best beam, beside the first beam that each of the "
        f"best {len(summaries)} policies tried, in the repeat in which that user came latest. "
        "Each cell shows one user."
    )
    # The mean of two beams' indices would be a beam that neither is.
    areas = [area._replace(members=_one_per_cell(ground, area)) for area in ground.areas]
    beam = Quantity("beam", "Beam (index)")
    yield from rasters.maps("learned_map", caption, beam, ground.raster, areas, values, True)


def _against_users(summary: Summary, metric: str) -> Line:
    totals = []
    for _, scores in summary.histories():
        served = scores[summary.place("users_before")] + 1
        bins = np.searchsorted(_BIN_ENDS, served)
        weights = None, served, scores[summary.place(metric)]
        totals.append([np.bincount(bins, each, len(_BIN_ENDS)) for each in weights])
    counts, served, sums = np.transpose(totals, (1, 2, 0))
    reached = np.flatnonzero(counts.any(axis=1))
    middles = served[reached].sum(axis=1) / counts[reached].sum(axis=1)
    return line_of(summary.name, middles, (estimate(sums[at], counts[at]) for at in reached))


def _when_served_last(summary: Summary, metric: str, ground: Ground) -> np.ndarray:
    """Each located link's score in the repeat in which most users came before it."""
    values, latest = np.full((2, len(ground.located)), -1.0)
    for (_, station), scores in summary.histories():
        rows = np.flatnonzero(ground.links["station"] == station)
        before = scores[summary.place("users_before")]
        later = before > latest[rows]
        values[rows[later]] = scores[summary.place(metric)][later]
        latest[rows[later]] = before[later]
    return values[ground.located]


def _one_per_cell(ground: Ground, area: rasters.Area) -> np.ndarray:
    members = np.flatnonzero(area.members)
    _, firsts = np.unique(ground.raster.cells[members], return_index=True)
    return np.isin(np.arange(len(area.members)), members[firsts])
