"""Scores by the users' positions, and what a station gains from the users that it has served."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beamcli.report.drawing.charts import Chart, Line, curves
from beamcli.report.drawing.figure import DataFigure, Quantity
from beamcli.report.drawing.maps import Area, Raster, map_panels
from beamcli.report.figures.context import FigureContext, explained, line_of, quantity_of
from beamcli.report.figures.scores import ranking_and_last_step
from beamcli.results.comparison import Comparison
from beamcli.results.intervals import estimate
from beamcli.results.summary import Summary

# Users are averaged in bins that end at 10, 20, 50, 100, ... users served.
_BIN_ENDS = np.outer(10 ** np.arange(1, 9), [1, 2, 5]).ravel()
_MAPPED_POLICIES = 4


class SiteMap(NamedTuple):
    """`located` marks the links that have a position; the raster and areas are of those alone."""

    links: dict[str, np.ndarray]
    located: np.ndarray
    raster: Raster
    areas: list[Area]


def site_map_of(comparison: Comparison) -> SiteMap | None:
    """None for a pool, for links without positions, and for passes, which all start at one kerb."""
    data, links = comparison.manifest.data, comparison.summaries[0].run.links()
    positions_m = links.get("position_m", np.array([[np.nan]]))
    located = np.asarray(np.isfinite(positions_m).all(axis=1))
    passes = comparison.task.moving and data.measured
    if passes or len(comparison.manifests) > 1 or not located.any():
        return None
    stations = links["station"][located]
    raster = Raster.over(links["position_m"][located, :2].astype(float), stations)
    masts_m = [[place] if place else [] for place in data.station_positions_m]
    if comparison.task.among_stations:
        every_mast_m = [place for places in masts_m for place in places]
        areas = [Area("All stations", np.ones(len(stations), bool), every_mast_m)]
    else:
        areas = [
            Area(data.stations[index], stations == index, masts_m[index])
            for index in np.unique(stations)
        ]
    return SiteMap(links, located, raster, areas)


def maps(context: FigureContext) -> Iterator[DataFigure]:
    comparison = context.comparison
    if (site := site_map_of(comparison)) is None:
        return
    where = "start of each route" if comparison.task.moving else "user's position"
    scores = ranking_and_last_step(comparison)
    asked = [score.name for score in scores], [comparison.manifest.horizon]
    per_link = {each.name: each.per_link(*asked)[:, 0] for each in comparison.summaries}
    for place, score in enumerate(scores):
        values = {name: each[place, site.located] for name, each in per_link.items()}
        caption = f"{explained(score)} A cell has the mean at the horizon, by the {where}."
        yield from map_panels(
            f"{score.name}_map", caption, quantity_of(score), site.raster, site.areas, values
        )


def learning_curves(context: FigureContext) -> Iterator[DataFigure]:
    comparison = context.comparison
    served = Quantity("users_served", "Users served, in bins")
    for score in (comparison.ranking, comparison.scores["first_gap_db"]):
        lines = [_against_users(summary, score.name) for summary in comparison.summaries]
        caption = (
            f"{explained(score)} Each point is the mean "
            "of a bin that ends at 10, 20, 50, ... users served, over the stations that reach it. "
            "Bands are 95% intervals that resample "
            "whole histories, each one station's one repeat."
        )
        chart = Chart(served, quantity_of(score), lines)
        yield curves(f"{score.name}_over_users", caption, chart, context.styles, log_x=True)


def learned_map(context: FigureContext) -> Iterator[DataFigure]:
    """The beam that each policy tries first is what it expects of a place before any reading."""
    if (site := site_map_of(context.comparison)) is None:
        return
    summaries = context.comparison.summaries[:_MAPPED_POLICIES]
    values = {"Best beam (the truth)": _when_served_last(summaries[0], "best_beam", site)}
    values |= {each.name: _when_served_last(each, "first_beam", site) for each in summaries}
    caption = (
        "What each station has learned: the best beam, beside the first beam that each of the "
        f"best {len(summaries)} policies tried, in the repeat in which that user came latest. "
        "Each cell shows one user."
    )
    # The mean of two beams' indices would be a beam that neither is.
    areas = [area._replace(members=_one_per_cell(site, area)) for area in site.areas]
    beam = Quantity("beam", "Beam (index)")
    yield from map_panels("learned_map", caption, beam, site.raster, areas, values, True)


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


def _when_served_last(summary: Summary, metric: str, site: SiteMap) -> np.ndarray:
    """Each located link's score in the repeat in which most users came before it."""
    values, latest = np.full((2, len(site.located)), -1.0)
    for (_, station), scores in summary.histories():
        rows = np.flatnonzero(site.links["station"] == station)
        before = scores[summary.place("users_before")]
        later = before > latest[rows]
        values[rows[later]] = scores[summary.place(metric)][later]
        latest[rows[later]] = before[later]
    return values[site.located]


def _one_per_cell(site: SiteMap, area: Area) -> np.ndarray:
    members = np.flatnonzero(area.members)
    _, firsts = np.unique(site.raster.cells[members], return_index=True)
    return np.isin(np.arange(len(area.members)), members[firsts])
