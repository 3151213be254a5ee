"""Maps over the users' positions: a panel per area and series, on one scale of colours."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.image import AxesImage
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from beamcli.report.drawing.figure import DataFigure, Quantity, tick_format
from beamcli.report.drawing.style import (
    COLUMN_INCHES,
    PAGE_INCHES,
    colour_map,
    escape_label,
    letters_in,
    text_inches,
)

_MOST_CELLS = 150
_MOST_COLUMNS = 5
_MOST_ROWS = 4
_MOST_HEIGHT_INCHES = 9


class Area(NamedTuple):
    """A row of panels: `members` marks its links, and `masts_m` places its stations."""

    name: str
    members: np.ndarray
    masts_m: list[list[float]]


class Raster(NamedTuple):
    """Square cells over the links: each link's cell, their (rows, columns), and their bounds."""

    cells: np.ndarray
    shape: tuple[int, int]
    extent_m: tuple[float, float, float, float]

    @staticmethod
    def over(places_m: np.ndarray, stations: np.ndarray) -> "Raster":
        """A cell is as wide as the users' grid, or wider where that would be too fine to see."""
        spacing_m = _spacing_m(places_m[stations == stations[0]][:20_000])
        low_m = places_m.min(axis=0)
        side_m = spacing_m * max(
            1, np.ceil(np.ptp(places_m, axis=0).max() / spacing_m / _MOST_CELLS)
        )
        columns, rows = np.floor((places_m - low_m) / side_m + 0.499).astype(np.int64).T
        shape = rows.max() + 1, columns.max() + 1
        left_m, bottom_m = low_m - side_m / 2
        extent_m = left_m, left_m + shape[1] * side_m, bottom_m, bottom_m + shape[0] * side_m
        return Raster(rows * shape[1] + columns, shape, extent_m)

    def means(self, values: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The mean of the `members`' values in each cell; NaN where there is none."""
        members = members & np.isfinite(values)
        size, cells = self.shape[0] * self.shape[1], self.cells[members]
        counts = np.bincount(cells, minlength=size)
        sums = np.bincount(cells, values[members], size)
        return np.where(counts, sums / counts.clip(1), np.nan).reshape(self.shape)

    def centres_m(self, rows: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
        left_m, right_m, bottom_m, _ = self.extent_m
        side_m = (right_m - left_m) / self.shape[1]
        return {"x_m": left_m + (columns + 0.5) * side_m, "y_m": bottom_m + (rows + 0.5) * side_m}


def map_panels(
    name: str,
    caption: str,
    quantity: Quantity,
    raster: Raster,
    areas: Sequence[Area],
    values: Mapping[str, np.ndarray],
    whole_range: bool = False,
) -> Iterator[DataFigure]:
    """Series run across and areas down, split into as many figures as stay readable.

    `values` has a number per link for each series. The colours leave out the highest 2% unless
    `whole_range` is set, and are on a log scale where one series would squash the others.
    """
    images = {
        series: [raster.means(each, area.members) for area in areas]
        for series, each in values.items()
    }
    scale, bar = _colours(np.array(list(images.values())), quantity, whole_range)
    masts_m = [mast[:2] for area in areas for mast in area.masts_m]
    corners_m = np.array([raster.extent_m[::2], raster.extent_m[1::2], *masts_m])
    margin_m = 0.04 * np.ptp(corners_m, axis=0).max()
    limits_m = np.column_stack([corners_m.min(axis=0) - margin_m, corners_m.max(axis=0) + margin_m])
    aspect = np.clip(np.ptp(limits_m[1]) / np.ptp(limits_m[0]), 0.3, 1.8)
    caption += " White has no link in the run."
    if masts_m:
        caption += " A star marks a station."

    # Each panel's series, and the index of its area. A lone series has its areas side by side.
    grid = np.array([[(series, at) for series in images] for at in range(len(areas))], object)
    lone = len(images) == 1 < len(areas)
    grid = grid.swapaxes(0, 1) if lone else grid
    parts = [
        (rows, columns)
        for rows in _even_parts(grid.shape[0], _MOST_ROWS)
        for columns in _even_parts(grid.shape[1], _MOST_COLUMNS)
    ]
    for number, (rows, columns) in enumerate(parts, 1):
        too_tall = len(rows) * aspect * PAGE_INCHES / len(columns) > _MOST_HEIGHT_INCHES
        width_inches = COLUMN_INCHES if len(columns) <= 2 + too_tall else PAGE_INCHES
        panel_inches = (width_inches - text_inches(5)) / len(columns)
        titles = [
            escape_label(areas[at].name if lone else series, letters_in(panel_inches))
            for series, at in grid[0, columns]
        ]
        text_lines = 7.5 + max(title.count("\n") + 1 for title in titles)
        height_inches = len(rows) * (aspect * panel_inches + 0.05) + text_inches(text_lines)
        drawing = DataFigure(
            f"{name}_{number}" if len(parts) > 1 else name,
            caption,
            (width_inches, height_inches),
            (len(rows), len(columns)),
        )
        for (down, across), panel in np.ndenumerate(drawing.axes):
            series, at = grid[rows[down], columns[across]]
            area, cells = areas[at], images[series][at]
            image = _draw_map(panel, cells, raster, scale, area.masts_m)
            filled = np.nonzero(np.isfinite(cells))
            drawn = raster.centres_m(*filled) | {quantity.column: cells[filled]}
            drawing.record(series, bs=area.name, **drawn)
            panel.set(xlim=limits_m[0], ylim=limits_m[1], title="" if down else titles[across])
            _label(
                panel,
                escape_label(series if lone else area.name, letters_in(aspect * panel_inches)),
            )
        drawing.figure.colorbar(
            image,
            ax=drawing.axes,
            location="bottom",
            aspect=45,
            fraction=0.12 / height_inches,
            shrink=0.6,
            pad=0.02,
            **bar,
        ).ax.xaxis.set_minor_locator(NullLocator())
        yield drawing


def _spacing_m(places_m: np.ndarray) -> float:
    """The median distance to the nearest other place, from about a hundred of them."""
    points_m = np.unique(places_m[:, 0] + 1j * places_m[:, 1])
    if len(points_m) == 1:
        return 1.0
    some_m = points_m[:: 1 + len(points_m) // 100]
    return float(np.median([np.partition(abs(points_m - each), 1)[1] for each in some_m]))


def _colours(
    images: np.ndarray, quantity: Quantity, whole_range: bool
) -> tuple[Normalize, dict[str, Any]]:
    """The scale of the colours, and the keywords of its bar."""
    bar = {"label": escape_label(quantity.title), "format": tick_format(quantity)}
    if quantity.is_share:
        return Normalize(0, 1), bar
    if whole_range:
        return Normalize(np.nanmin(images), np.nanmax(images)), bar
    low, high = np.nanquantile(images, [0.02, 0.98])
    if not (high > low and quantity.is_squashed(np.nanmean(images, axis=(1, 2, 3)))):
        return Normalize(0, high or 1), bar | {"extend": "max"}
    log = {"label": escape_label(f"{quantity.title}, log scale"), "ticks": LogLocator(subs=(1, 3))}
    return LogNorm(max(low, high / 100), high, clip=True), bar | log | {"extend": "both"}


def _draw_map(
    panel: Axes, cells: np.ndarray, raster: Raster, scale: Normalize, masts_m: list[list[float]]
) -> AxesImage:
    panel.set_facecolor("white")
    panel.grid(False)
    panel.spines[:].set(visible=True, color="#bbbbbb")
    for x_m, y_m, _ in masts_m:
        panel.plot(x_m, y_m, "*", color="white", markeredgecolor="black", markersize=8)
    # A log scale would leave a cell of 0 blank.
    floor = scale.vmin if isinstance(scale, LogNorm) else None
    return panel.imshow(
        cells if floor is None else np.maximum(cells, floor / 1e6),
        colour_map(),
        scale,
        origin="lower",
        extent=raster.extent_m,
        interpolation="none",
    )


def _label(panel: Axes, row_name: str) -> None:
    """Only the outer panels have ticks, which are most of the time that drawing takes."""
    place: Any = panel.get_subplotspec()
    for axis, outer, title in (
        (panel.xaxis, place.is_last_row(), "x (m)"),
        (panel.yaxis, place.is_first_col(), f"{row_name}\ny (m)"),
    ):
        axis.set_major_locator(MaxNLocator(3) if outer else NullLocator())
        axis.set_label_text(title if outer else "")


def _even_parts(count: int, most: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), -(-count // most))
