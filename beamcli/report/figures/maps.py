"""Scores by the users' positions, for one site."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beamcli.report.drawing import rasters
from beamcli.report.drawing.picture import Picture
from beamcli.report.figures.distributions import ranking_and_last_step
from beamcli.report.figures.subject import Subject, quantity_of
from beamcli.results.comparison import Comparison
from beamcli.results.summary import link_columns


class Ground(NamedTuple):
    """`located` marks the links that have a position; the raster and areas are of those alone."""

    links: dict[str, np.ndarray]
    located: np.ndarray
    raster: rasters.Raster
    areas: list[rasters.Area]


def ground_of(comparison: Comparison) -> Ground | None:
    """None for a pool, for links without positions, and for passes, which all start at one kerb."""
    data, links = comparison.manifest.data, link_columns(comparison.summaries[0].run)
    located = np.isfinite(links.get("position_m", np.array([[np.nan]]))).all(axis=1)
    passes = comparison.task.moving and data.measured
    if passes or len(comparison.manifests) > 1 or not located.any():
        return None
    stations = links["station"][located]
    raster = rasters.Raster.over(links["position_m"][located, :2].astype(float), stations)
    masts_m = [[place] if place else [] for place in data.station_positions_m]
    if comparison.task.among_stations:
        every_mast_m = [place for places in masts_m for place in places]
        areas = [rasters.Area("All stations", np.ones(len(stations), bool), every_mast_m)]
    else:
        areas = [
            rasters.Area(data.stations[index], stations == index, masts_m[index])
            for index in np.unique(stations)
        ]
    return Ground(links, located, raster, areas)


def maps(subject: Subject) -> Iterator[Picture]:
    comparison = subject.comparison
    if (ground := ground_of(comparison)) is None:
        return
    where = "start of each route" if comparison.task.moving else "user's position"
    for score in ranking_and_last_step(comparison):
        values = {
            each.name: each.per_link(score.name)[ground.located] for each in comparison.summaries
        }
        caption = f"{score.title} at the horizon, by the {where}: the mean in each cell."
        yield from rasters.maps(
            f"{score.name}_map", caption, quantity_of(score), ground.raster, ground.areas, values
        )
