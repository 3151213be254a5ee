"""Drawing planned figures into their PNG, PDF and CSV files, on several cores.

This module imports NumPy and Matplotlib late, so that helpers can import them at the same time.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from beamcli import cores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from beamcli.report.drawing.figure import DataFigure
    from beamcli.report.drawing.style import FigureStyle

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


@contextmanager
def drawing_helpers() -> Iterator[list[cores.Submit]]:
    """Start a process on each further core. Each gets ready while the figures are planned."""
    count = min(_MOST_CORES, cores.usable_cores()) - 1
    if not count:
        yield []
        return
    with (
        cores.process_pool(count, may_fork=True) as submit,
        cores.lost_processes("Drawing: a process died", "Repeat the command."),
    ):
        for _ in range(count):
            submit(_warm_up)
        yield [submit] * count


def render(
    plots: Sequence[Plot], style: FigureStyle, helpers: Sequence[cores.Submit] = ()
) -> dict[str, Rendered]:
    """Draw the plots, and return their files by name. Each process takes an equal share."""
    stride = len(helpers) + 1
    futures = [
        submit(_render_all, style, plots[first::stride]) for first, submit in enumerate(helpers)
    ]
    rendered = _render_all(style, cores.progress(plots[stride - 1 :: stride], "Drawing"))
    for future in futures:
        rendered |= cores.result_of(future)
    return {plot.name: rendered[plot.name] for plot in plots}


def editable_figure(plot: Plot, style: FigureStyle) -> Figure:
    """Draw a figure whose `savefig` keeps the report's style, such as its kind of fonts."""
    with style.applied():
        figure = plot.draw().figure
        figure.draw_without_rendering()
    figure.savefig = style.applied()(figure.savefig)  # type: ignore[method-assign]
    return figure


def _warm_up() -> None:
    """Draw one word, which makes Matplotlib load its fonts and the writers of PNG and PDF."""
    from matplotlib.figure import Figure

    from beamcli.report.drawing.style import figure_style

    with figure_style().applied():
        figure = Figure(figsize=(0.1, 0.1))
        figure.text(0, 0, "beam")
        for kind in ("png", "pdf"):
            figure.savefig(io.BytesIO(), format=kind)


def _render_all(style: FigureStyle, plots: Iterable[Plot]) -> dict[str, Rendered]:
    return {plot.name: _render(style, plot) for plot in plots}


def _render(style: FigureStyle, plot: Plot) -> Rendered:
    from beamcli.report.text import csv_text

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
        is_wide = figure.get_figwidth() > style.settings["figure.figsize"][0]
    records = [
        record | {"run": plot.runs.get(record.get("policy") or record["series"], plot.runs.get(""))}
        for record in drawing.records
    ]
    numbers = csv_text(records).encode(errors="backslashreplace")
    return Rendered({".png": png.getvalue(), ".pdf": pdf.getvalue(), ".csv": numbers}, is_wide)
