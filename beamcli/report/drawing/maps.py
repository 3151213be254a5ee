"""Maps over the users' positions: a panel per area and series, on one scale of colours."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.image import AxesImage
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from beamcli.report.drawing.figure import DataFigure, Quantity, tick_format
from beamcli.report.drawing.style import (
    colour_map,
    column_inches,
    escape_label,
    letters_in,
    page_inches,
    text_inches,
)

_MOST_CELLS = 150
_MOST_COLUMNS = 5
_MOST_ROWS = 4
_MOST_HEIGHT_INCHES = 7


class Area(NamedTuple):
    """The links that share a map, usually one station's, with the positions of their stations."""

    name: str
    members: np.ndarray
    masts_m: list[list[float]]


class Raster(NamedTuple):
    """A grid of square cells that covers the links.

    cells: each link's cell. shape: (rows, columns). extent_m: (left, right, bottom, top).
    """

    cells: np.ndarray
    shape: tuple[int, int]
    extent_m: tuple[float, float, float, float]

    @staticmethod
    def over(places_m: np.ndarray, stations: np.ndarray) -> "Raster":
        """Make cells as wide as the spacing of the users, or wider if there would be too many."""
        spacing_m = _spacing_m(places_m[np.flatnonzero(stations == stations[0])[:20_000]])
        low_m, high_m = places_m.min(axis=0), places_m.max(axis=0)
        side_m = spacing_m * max(1, np.ceil((high_m - low_m).max() / spacing_m / _MOST_CELLS))
        columns, rows = np.floor((places_m - low_m) / side_m + 0.499).astype(np.int64).T
        shape = rows.max() + 1, columns.max() + 1
        left_m, bottom_m = low_m - side_m / 2
        extent_m = left_m, left_m + shape[1] * side_m, bottom_m, bottom_m + shape[0] * side_m
        return Raster(rows * shape[1] + columns, shape, extent_m)

    def means(self, values: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Average the values of the `members` over each cell. An empty cell is NaN."""
        members = members & np.isfinite(values)
        size, cells = self.shape[0] * self.shape[1], self.cells[members]
        counts = np.bincount(cells, minlength=size)
        sums = np.bincount(cells, values[members], size)
        return np.where(counts, sums / counts.clip(1), np.nan).reshape(self.shape)

    def centres_m(self, rows: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
        left_m, right_m, bottom_m, _ = self.extent_m
        side_m = (right_m - left_m) / self.shape[1]
        return {"x_m": left_m + (columns + 0.5) * side_m, "y_m": bottom_m + (rows + 0.5) * side_m}


class MapPanel(NamedTuple):
    """The map of one series over one area, with a mean for each cell of the raster."""

    series: str
    area: str
    masts_m: list[list[float]]
    means: np.ndarray


def map_figures(
    quantity: Quantity,
    raster: Raster,
    areas: Sequence[Area],
    values: Mapping[str, np.ndarray],
    whole_range: bool = False,
) -> Iterator[Callable[[], DataFigure]]:
    """Yield a function that draws each figure of maps. Series run across, and areas down.

    `values` has a number per link for each series. A figure holds at most 4 by 5 panels. The
    colours leave out the highest 2% of cells, unless `whole_range` is set.
    """
    grid = [
        [
            MapPanel(series, area.name, area.masts_m, raster.means(per_link, area.members))
            for series, per_link in values.items()
        ]
        for area in areas
    ]
    images = np.array([[panel.means for panel in row] for row in grid])
    scale, extend = _colours(images.swapaxes(0, 1), quantity, whole_range)
    # The areas of a single series stand side by side.
    areas_across = len(values) == 1 and len(areas) > 1
    grid = [[row[0] for row in grid]] if areas_across else grid
    raster = raster._replace(cells=raster.cells[:0])  # Drawing does not need each link's cell.
    for rows in _even_parts(len(grid), _MOST_ROWS):
        for columns in _even_parts(len(grid[0]), _MOST_COLUMNS):
            part = [[grid[row][column] for column in columns] for row in rows]
            yield partial(_draw_maps, part, areas_across, quantity, raster, scale, extend)


def _draw_maps(
    grid: list[list[MapPanel]],
    areas_across: bool,
    quantity: Quantity,
    raster: Raster,
    scale: Normalize,
    extend: str,
) -> DataFigure:
    masts_m = [mast[:2] for row in grid for panel in row for mast in panel.masts_m]
    corners_m = np.array([raster.extent_m[::2], raster.extent_m[1::2], *masts_m])
    margin_m = 0.04 * np.ptp(corners_m, axis=0).max()
    limits_m = np.column_stack([corners_m.min(axis=0) - margin_m, corners_m.max(axis=0) + margin_m])
    aspect = np.clip(np.ptp(limits_m[1]) / np.ptp(limits_m[0]), 0.3, 1.8)
    rows, columns = len(grid), len(grid[0])
    too_tall = rows * aspect * page_inches() / columns > _MOST_HEIGHT_INCHES
    width_inches = column_inches() if columns <= (3 if too_tall else 2) else page_inches()
    # Laying out so many panels by measuring them would take a third of the time of drawing.
    left_inches, right_inches, bottom_inches = text_inches(5.5), text_inches(1), text_inches(7.5)
    panel_inches = min(
        (width_inches - left_inches - right_inches) / columns,
        _MOST_HEIGHT_INCHES / (rows * aspect),
    )
    titles = [panel.area if areas_across else panel.series for panel in grid[0]]
    titles = [escape_label(title, letters_in(panel_inches)) for title in titles]
    row_names = [row[0].series if areas_across else row[0].area for row in grid]
    row_names = [escape_label(name, letters_in(aspect * panel_inches)) for name in row_names]
    left_inches += text_inches(max(name.count("\n") for name in row_names))
    top_inches = text_inches(2 + max(title.count("\n") for title in titles))
    height_inches = rows * aspect * panel_inches + top_inches + bottom_inches
    drawing = DataFigure((width_inches, height_inches), (rows, columns), layout="none")
    drawing.figure.subplots_adjust(
        left=left_inches / width_inches,
        bottom=bottom_inches / height_inches,
        right=1 - right_inches / width_inches,
        top=1 - top_inches / height_inches,
        wspace=0.06,
        hspace=0.06,
    )
    for (down, across), axes in np.ndenumerate(drawing.axes):
        panel = grid[down][across]
        image = _draw_map(axes, panel, raster, scale)
        filled = np.nonzero(np.isfinite(panel.means))
        drawn = raster.centres_m(*filled) | {quantity.column: panel.means[filled]}
        drawing.record(panel.series, bs=panel.area, **drawn)
        axes.set(xlim=limits_m[0], ylim=limits_m[1], title="" if down else titles[across])
        _label(axes, row_names[down])
    is_log = isinstance(scale, LogNorm)
    bar_place = 0.25, text_inches(3.4) / height_inches, 0.6, 0.06 / height_inches
    drawing.figure.colorbar(
        image,
        drawing.figure.add_axes(bar_place, label="<colorbar>"),
        orientation="horizontal",
        extend=extend,
        label=escape_label(f"{quantity.title}, log scale" if is_log else quantity.title),
        format=tick_format(quantity),
        ticks=LogLocator(subs=(1, 3)) if is_log else None,
    ).ax.xaxis.set_minor_locator(NullLocator())
    return drawing


def _spacing_m(places_m: np.ndarray) -> float:
    """Estimate the median distance from a user to the nearest other, from a hundred users."""
    points_m = np.unique(places_m[:, 0] + 1j * places_m[:, 1])
    if len(points_m) == 1:
        return 1.0
    some_m = points_m[:: 1 + len(points_m) // 100]
    return float(np.median([np.partition(abs(points_m - one_m), 1)[1] for one_m in some_m]))


def _colours(images: np.ndarray, quantity: Quantity, whole_range: bool) -> tuple[Normalize, str]:
    """Choose one scale for (series, areas, rows, columns), and say which of its ends cut data."""
    if quantity.is_share:
        return Normalize(0, 1), "neither"
    if whole_range:
        return Normalize(np.nanmin(images), np.nanmax(images)), "neither"
    low, high = np.nanquantile(images, [0.02, 0.98])
    if low < 0:
        return Normalize(low, high), "both"
    if high > low and quantity.needs_log_scale(np.nanmean(images, axis=(1, 2, 3))):
        return LogNorm(max(low, high / 100), high, clip=True), "both"
    return Normalize(0, high or 1), "max"


def _draw_map(axes: Axes, panel: MapPanel, raster: Raster, scale: Normalize) -> AxesImage:
    axes.set_facecolor("white")
    axes.grid(False)
    axes.spines[:].set(visible=True, color="#bbbbbb")
    for x_m, y_m, _ in panel.masts_m:
        axes.plot(x_m, y_m, "*", color="white", markeredgecolor="black", markersize=8)
    # A log scale would leave a cell of 0 blank.
    floor = scale.vmin if isinstance(scale, LogNorm) else None
    means = panel.means if floor is None else np.maximum(panel.means, floor / 1e6)
    return axes.imshow(
        means, colour_map(), scale, origin="lower", extent=raster.extent_m, interpolation="none"
    )


def _label(panel: Axes, row_name: str) -> None:
    """Label the axes of the outer panels only, since ticks take most of the time of drawing."""
    place: Any = panel.get_subplotspec()
    for axis, outer, title in (
        (panel.xaxis, place.is_last_row(), "x (m)"),
        (panel.yaxis, place.is_first_col(), f"{row_name}\ny (m)"),
    ):
        axis.set_major_locator(MaxNLocator(3) if outer else NullLocator())
        axis.set_label_text(title if outer else "")


def _even_parts(count: int, most: int) -> list[np.ndarray]:
    """Split range(count) into the fewest equal parts that have at most `most` members each."""
    return np.array_split(np.arange(count), math.ceil(count / most))
