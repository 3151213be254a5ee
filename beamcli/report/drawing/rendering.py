"""Drawing planned figures into their PNG, PDF and CSV files, on several cores."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from beamcli.cores import in_processes
from beamcli.report.drawing.figure import DataFigure
from beamcli.report.drawing.style import FigureStyle, column_inches
from beamcli.report.text import csv_text

_MOST_CORES = 8


class Plot(NamedTuple):
    """A figure that is planned but not yet drawn. `draw` holds its data, and can be pickled.

    runs: for each series, the run that it comes from, or a list with the run of each point.
        The entry "" serves every other series, such as a reference line.
    """

    name: str
    caption: str
    draw: Callable[[], DataFigure]
    runs: Mapping[str, str | list[str]] = {}


class Rendered(NamedTuple):
    """A figure's files by suffix, and whether it is wider than a column."""

    files: dict[str, bytes]
    is_wide: bool


def render(plots: Sequence[Plot], style: FigureStyle) -> list[Rendered]:
    """Draw each plot. The last ones are maps, which take longest, so they are started first."""
    return in_processes(partial(_render, style), plots[::-1], _MOST_CORES, "Drawing")[::-1]


def editable_figure(plot: Plot, style: FigureStyle) -> Figure:
    """Draw a figure whose `savefig` keeps the report's style, such as its kind of fonts."""
    with style.applied():
        figure = plot.draw().figure
        figure.draw_without_rendering()
    figure.savefig = style.applied()(figure.savefig)  # type: ignore[method-assign]
    return figure


def _render(style: FigureStyle, plot: Plot) -> Rendered:
    png, pdf = io.BytesIO(), io.BytesIO()
    with style.applied():
        drawing = plot.draw()
        figure = drawing.figure
        # While a figure has a layout engine, each save lays it out and draws it twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        is_wide = figure.get_figwidth() > column_inches()
    records = [
        record | {"run": plot.runs.get(record.get("policy") or record["series"], plot.runs.get(""))}
        for record in drawing.records
    ]
    numbers = csv_text(records).encode(errors="backslashreplace")
    return Rendered({".png": png.getvalue(), ".pdf": pdf.getvalue(), ".csv": numbers}, is_wide)
