"""A figure with the numbers that it draws, its axes' scales, and the files that it becomes."""

import io
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
)

from beamcli.cores import on_cores
from beamcli.report.drawing.style import colour_map, escape_label, letters_in

_HANDLE_LETTERS = 7
_MOST_COLUMNS = 6
# A process takes as long to start as two figures take to draw.
_MOST_CORES = 4

_SQUASHING_RATIO = 6
_MOST_DECADES = 3

Span = tuple[float, float]


class Quantity(NamedTuple):
    """What an axis shows: its column in the CSV, its title, and whether it is a share of 1."""

    column: str
    title: str
    is_share: bool = False

    def is_squashed(self, levels: Iterable[float]) -> bool:
        """Whether it needs a log scale, lest the least of `levels` lie on the axis's floor.

        Shares and data rates are always read on a linear one.
        """
        positive = [level for level in levels if level > 0]
        if self.is_share or self.column.endswith("_bps_hz") or not positive:
            return False
        return max(positive) > _SQUASHING_RATIO * min(positive)


class DataFigure:
    """`axes` is (rows, columns), and `records` holds the numbers drawn, in blocks of rows.

    No window or global state is involved.
    """

    def __init__(
        self,
        name: str,
        caption: str,
        size_inches: tuple[float, float],
        shape: tuple[int, int] = (1, 1),
        **sharing: Any,
    ) -> None:
        self.name, self.caption = name, caption
        self.figure = Figure(figsize=size_inches, layout="constrained")
        self.axes: np.ndarray = self.figure.subplots(*shape, squeeze=False, **sharing)
        self.records: list[dict[str, Any]] = []

    def record(self, series: str, **columns: Any) -> None:
        """Add what was just drawn to the CSV. Each column is an array, or one value for all."""
        self.records.append({"series": series, **columns})

    def has_recorded(self, series: str, columns: Iterable[str]) -> bool:
        return any(each["series"] == series and each.keys() >= {*columns} for each in self.records)

    def add_legend(self, handles: Sequence[Artist], names: Sequence[str]) -> None:
        """A legend under the axes, in as many columns as fit, for which the figure grows."""
        room = letters_in(self.figure.get_figwidth())
        texts = [escape_label(name, room - _HANDLE_LETTERS) for name in names]
        usual = np.mean([len(text.partition("\n")[0]) for text in texts]) + _HANDLE_LETTERS
        for columns in range(min(len(texts), _MOST_COLUMNS, round(room / usual) or 1), 0, -1):
            legend = self.figure.legend(
                handles,
                texts,
                loc="outside lower center",
                ncols=columns,
                handlelength=3,
                handletextpad=0.5,
                columnspacing=1.2,
                labelspacing=0.3,
                borderpad=0,
            )
            extent = legend.get_window_extent()
            if columns == 1 or extent.width <= 0.97 * self.figure.bbox.width:
                break
            legend.remove()
        self.figure.set_figheight(self.figure.get_figheight() + extent.height / self.figure.dpi)


class _RenderJob(NamedTuple):
    """A figure with all the global state that drawing it reads, so that any process can."""

    figure: Figure
    settings: dict[Any, Any]
    fonts: list[Any]


def render(drawings: Sequence[DataFigure]) -> list[dict[str, bytes]]:
    """The contents of each figure's PNG, PDF and CSV, by suffix. Several are drawn at once."""
    from beamcli.report.sheets import csv_text  # The processes that only draw need no results.

    settings = {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}
    jobs = [_RenderJob(each.figure, settings, fontManager.ttflist) for each in drawings]
    images = on_cores(_render_images, jobs, _MOST_CORES, "Drawing")
    return [
        files | {".csv": csv_text(drawing.records).encode(errors="backslashreplace")}
        for drawing, files in zip(drawings, images, strict=True)
    ]


def _render_images(job: _RenderJob) -> dict[str, bytes]:
    figure, png, pdf = job.figure, io.BytesIO(), io.BytesIO()
    fontManager.ttflist = job.fonts
    with matplotlib.rc_context(job.settings), _without_shaping_tables():
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        # With a layout engine, each save would draw twice.
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {".png": png.getvalue(), ".pdf": pdf.getvalue()}


@contextmanager
def _without_shaping_tables() -> Iterator[None]:
    """Keep a font's rules of ligature and kerning out of a PDF, whose glyphs are already placed.

    Cutting those rules down takes most of a PDF's time, and Matplotlib has no setting for it.
    """
    from fontTools.subset import Options

    dropped = Options._drop_tables_default
    Options._drop_tables_default = [*dropped, "GSUB", "GPOS", "GDEF", "kern"]
    try:
        yield
    finally:
        Options._drop_tables_default = dropped


def tick_format(quantity: Quantity) -> FuncFormatter:
    """Plain numbers or percentages, and never powers of ten."""
    factor, sign = (100, "%") if quantity.is_share else (1, "")
    sign = escape_label(sign)
    return FuncFormatter(lambda value, _: f"{factor * value:,.10g}{sign}")


def set_scale(
    axes: Axes, side: str, quantity: Quantity, values: np.ndarray, log: bool, letters: int
) -> None:
    """Give the "x" or "y" side its title, and a scale on which all of `values` are seen.

    A log scale that must reach 0, or span many decades, is linear at its low end and says so.
    """
    axis, values = getattr(axes, f"{side}axis"), values[np.isfinite(values)]
    title, positive = quantity.title, values[values > 0]
    if log and len(positive) and values.min() >= 0:
        low, high = max(positive.min(), positive.max() / 10**_MOST_DECADES), positive.max()
        if values.min() < low:
            linear_end = 10 ** np.ceil(np.log10(low))
            getattr(axes, f"set_{side}scale")("symlog", linthresh=linear_end, linscale=0.6)
            axes.set(**{f"{side}lim": (0, 1.25 * max(high, linear_end))})
            title += f", log scale above {linear_end:g}"
        else:
            axes.set(**{f"{side}scale": "log", f"{side}lim": (low / 1.25, 1.25 * high)})
            subs = (1.0,) if high > 100 * low else (1.0, 2.0, 5.0)
            axis.set_major_locator(LogLocator(subs=subs))
            title += ", log scale"
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        if len(values) and values.min() >= 0:
            top = min(1.02, 1.08 * values.max()) if quantity.is_share else 1.06 * values.max()
            axes.set(**{f"{side}lim": (0, top or 1)})
    axis.set_major_formatter(tick_format(quantity))
    axis.set_label_text(escape_label(title, letters))


class Panel:
    """The series named in `truths` are the same for every policy, so the CSV has them once."""

    def __init__(
        self, drawing: DataFigure, axes: Axes, policy: str, colour: Any, truths: Container[str]
    ) -> None:
        self.axes, self._drawing, self._policy, self._colour = axes, drawing, policy, colour
        self._truths, self._x_title = truths, ""
        self._shades: dict[str, Any] = {}

    def plot(self, series: str, values: Mapping[Quantity, Any], **style: Any) -> None:
        """`values` has the x and then the y. The colour is the policy's, unless given."""
        self.axes.plot(*values.values(), label=series, **{"color": self._colour} | style)
        columns = {quantity.column: np.asarray(each) for quantity, each in values.items()}
        self._record(series, columns)
        self._title(*values)

    def image(
        self,
        series: str,
        values: np.ndarray,
        x: Quantity,
        y: Quantity,
        shade: Quantity,
        limits: Span,
        x_span: Span | None = None,
        y_span: Span | None = None,
    ) -> None:
        """`values` is (x, y), NaN where blank. A span numbers its first and last; else from 0."""
        spans = [
            span or (0, size - 1) for span, size in zip((x_span, y_span), values.shape, strict=True)
        ]
        self._shades[shade.title] = self.axes.imshow(
            values.T,
            colour_map(),
            vmin=limits[0],
            vmax=limits[1],
            origin="lower",
            aspect="auto",
            extent=(spans[0][0] - 0.5, spans[0][1] + 0.5, spans[1][0] - 0.5, spans[1][1] + 0.5),
            interpolation="nearest",
        )
        self.axes.grid(False)
        self.axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        across, up = np.nonzero(np.isfinite(values))
        places = {
            quantity.column: np.linspace(span[0], span[1], size)[cells]
            for quantity, span, size, cells in zip(
                (x, y), spans, values.shape, (across, up), strict=True
            )
        }
        self._record(series, places | {shade.column: values[across, up]})
        self._title(x, y)

    def say(self, text: str) -> None:
        """A word in place of a drawing."""
        self.axes.text(0.5, 0.5, text, ha="center", transform=self.axes.transAxes)
        self.axes.set_yticks([])

    @staticmethod
    def finish_column(panels: Sequence["Panel"]) -> None:
        """Title the x axis under a column of panels, and add a bar for each kind of shade."""
        title = max(panel._x_title for panel in panels)
        panels[-1].axes.set_xlabel(escape_label(title))
        shades = {text: image for panel in panels for text, image in panel._shades.items()}
        for text, image in shades.items():
            panels[0]._drawing.figure.colorbar(
                image,
                ax=[panel.axes for panel in panels],
                location="bottom",
                label=escape_label(text),
                aspect=35,
                fraction=0.06 / len(panels),
                pad=0.04 / len(panels),
                extend="min",
            )

    def _record(self, series: str, columns: dict[str, np.ndarray]) -> None:
        if series not in self._truths:
            self._drawing.record(series, policy=self._policy, **columns)
        elif not self._drawing.has_recorded(series, columns):
            self._drawing.record(series, policy=None, **columns)

    def _title(self, x: Quantity, y: Quantity) -> None:
        self._x_title = x.title
        self.axes.set_ylabel(escape_label(y.title))
