"""Figures of scores by the users' positions, and against the users that a station has served."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from beamcli.report.drawing.charts import Chart, Line
from beamcli.report.drawing.figure import DataFigure, Quantity
from beamcli.report.drawing.maps import Area, Raster, map_figures
from beamcli.report.drawing.rendering import Plot
from beamcli.report.figures.context import FigureContext, explained, line_of, quantity_of
from beamcli.results.comparison import Comparison
from beamcli.results.intervals import estimate
from beamcli.results.summary import Summary

# Users are averaged in bins that end at 10, 20, 50, 100, ... users served.
_BIN_ENDS = np.outer(10 ** np.arange(1, 9), [1, 2, 5]).ravel()
_MAPPED_POLICIES = 4


class SiteMap(NamedTuple):
    """The data for a site's maps, which show only the `located` links: those with a position."""

    links: dict[str, np.ndarray]
    located: np.ndarray
    raster: Raster
    areas: list[Area]


def site_map_of(comparison: Comparison) -> SiteMap | None:
    """Lay out a site's maps. A pool, measured passes and links without positions have none."""
    data, links = comparison.manifest.data, comparison.links[0]
    # NumPy goes through a long table of few columns far faster if it is stored by columns.
    positions_m = np.array(links.get("position_m", [[np.nan]]), float, order="F")
    located = np.asarray(np.isfinite(positions_m).all(axis=1))
    passes = comparison.task.moving and data.measured
    if passes or len(comparison.manifests) > 1 or not located.any():
        return None
    stations = links["station"][located]
    raster = Raster.over(positions_m.T[:2].compress(located, axis=1).T, stations)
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


def maps(context: FigureContext) -> Iterator[Plot]:
    if (site := site_map_of(context.comparison)) is None:
        return
    where = "route starts" if context.comparison.task.moving else "user is"
    for score in context.mapped:
        values = {name: links[site.located] for name, links in context.per_link(score).items()}
        caption = f"{explained(score)} A cell gives the mean over the links whose {where} there."
        draws = map_figures(quantity_of(score), site.raster, site.areas, values)
        yield from _map_plots(f"{score.name}_map", caption, site, list(draws))


def learning_curves(context: FigureContext) -> Iterator[Plot]:
    comparison = context.comparison
    served = Quantity("users_served", "Users served, in bins")
    for score in dict.fromkeys([comparison.ranking, comparison.scores["first_gap_db"]]):
        lines = [_against_users(summary, score.name) for summary in comparison.having(score.name)]
        caption = (
            f"{explained(score)} Each point is the mean of a bin that ends at 10, 20, 50, ... "
            "users served, over the stations that reach it. Bands are 95% intervals, from the "
            "spread between the stations' repeats."
        )
        chart = Chart(served, quantity_of(score), lines)
        yield context.curves(f"{score.name}_over_users", caption, chart, log_x=True)


def learned_map(context: FigureContext) -> Iterator[Plot]:
    """Plan maps of each policy's first beam, which shows what it expects before any reading."""
    if (site := site_map_of(context.comparison)) is None:
        return
    summaries = context.comparison.summaries[:_MAPPED_POLICIES]
    values = {"Best beam (the truth)": _when_served_last(summaries[0], "best_beam", site)}
    for summary in summaries:
        values[summary.name] = _when_served_last(summary, "first_beam", site)
    caption = (
        "What each station has learned: the best beam, beside the first beam that each leading "
        "policy tried. A cell shows one user, in the repeat in which that user came latest."
    )
    # A cell must hold one user, since the mean of two beams' numbers would be a third beam.
    areas = [area._replace(members=_one_per_cell(site, area)) for area in site.areas]
    draws = map_figures(Quantity("beam", "Beam (index)"), site.raster, areas, values, True)
    yield from _map_plots("learned_map", caption, site, list(draws))


def _map_plots(
    name: str, caption: str, site: SiteMap, draws: list[Callable[[], DataFigure]]
) -> Iterator[Plot]:
    caption += " A white cell has no link."
    if any(area.masts_m for area in site.areas):
        caption += " A star marks a station."
    for number, draw in enumerate(draws, 1):
        yield Plot(f"{name}_{number}" if len(draws) > 1 else name, caption, draw)


def _against_users(summary: Summary, metric: str) -> Line:
    """Average a score in bins of users served. Each station's repeat is a block of the interval."""
    totals = []
    for _, scores in summary.histories():
        served = scores[summary.place("users_before")] + 1
        bins = np.searchsorted(_BIN_ENDS, served)
        weights = None, served, scores[summary.place(metric)]
        totals.append([np.bincount(bins, weight, len(_BIN_ENDS)) for weight in weights])
    counts, served, sums = np.transpose(totals, (1, 2, 0))
    reached = np.flatnonzero(counts.any(axis=1))
    middles = served[reached].sum(axis=1) / counts[reached].sum(axis=1)
    limits = (0 if sums.min() >= 0 else -np.inf), np.inf
    estimates = (estimate(sums[at], counts[at], limits) for at in reached)
    return line_of(summary.name, middles, estimates)


def _when_served_last(summary: Summary, metric: str, site: SiteMap) -> np.ndarray:
    """Give each located link's score in the repeat in which most users came before it."""
    values, latest = np.full((2, len(site.located)), -1.0)
    for (_, station), scores in summary.histories():
        rows = np.flatnonzero(site.links["station"] == station)
        before = scores[summary.place("users_before")]
        later = before > latest[rows]
        values[rows[later]] = scores[summary.place(metric)][later]
        latest[rows[later]] = before[later]
    return values[site.located]


def _one_per_cell(site: SiteMap, area: Area) -> np.ndarray:
    """Return a mask of the area's first link in each cell of the map."""
    members = np.flatnonzero(area.members)
    _, firsts = np.unique(site.raster.cells[members], return_index=True)
    return np.isin(np.arange(len(area.members)), members[firsts])
