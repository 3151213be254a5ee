"""A line per policy, with its interval as a band, at the width of a paper's column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from beamcli.report.drawing.lettering import lettered
from beamcli.report.drawing.looks import Looks
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.drawing.scales import is_squashed, set_scale
from beamcli.report.drawing.style import COLUMN_INCHES, letters_in, text_inches

_MARKERS_PER_LINE = 7
_MOST_TICKS = 9
_YARDSTICK_DASHES = ((0, (1, 1.2)), (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (2.5, 2.5)))


class Line(NamedTuple):
    """`x` holds numbers, or names such as those of cities. A bound is NaN where none is known."""

    name: str
    x: Any
    y: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None


class Chart(NamedTuple):
    """What a figure of lines shows. A yardstick is a line of reference, and is drawn in black."""

    x: Quantity
    y: Quantity
    lines: Sequence[Line]
    reference_lines: Sequence[Line] = ()


def curves(name: str, caption: str, chart: Chart, looks: Looks, log_x: bool = False) -> Picture:
    """Lines over numbers, such as steps."""
    picture, axes = _draw(name, caption, chart, looks, None)
    places = np.concatenate([line.x for line in chart.lines]).astype(float)
    set_scale(axes, "x", chart.x, places, log_x, letters_in(3))
    if not log_x and (places == places.round()).all():
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    return picture


def points(name: str, caption: str, chart: Chart, looks: Looks) -> Picture:
    """Lines over the few values of a setting. Only numbers are joined: no line links two cities."""
    values = {value for line in chart.lines for value in line.x}
    numbers = sorted(value for value in values if not isinstance(value, str))
    names = sorted(values.difference(numbers))
    ordered = [*numbers, *names]
    places = dict(zip(ordered, range(len(ordered)) if names else numbers, strict=True))
    picture, axes = _draw(name, caption, chart, looks, places)
    if names:
        axes.set_xlim(-0.5, len(ordered) - 0.5)
        axes.grid(False, axis="x")
    elif 0 < 8 * numbers[0] <= numbers[-1] and "(dB" not in chart.x.title:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = ordered if names else ordered[:: -(-len(ordered) // _MOST_TICKS)]
    upright = len(ticks) > 4 and bool(names)
    letters = 16 if upright else letters_in(2.8 / len(ticks))
    axes.set_xticks(
        [places[value] for value in ticks],
        [lettered(value, letters) if value in names else f"{value:,.6g}" for value in ticks],
        rotation=90 * upright,
    )
    axes.set_xlabel(lettered(chart.x.title, letters_in(3)))
    picture.figure.set_figheight(picture.figure.get_figheight() + text_inches(6 * upright))
    return picture


def _draw(
    name: str,
    caption: str,
    chart: Chart,
    looks: Looks,
    places: dict[Any, float] | None,
) -> tuple[Picture, Axes]:
    picture = Picture(name, caption, (COLUMN_INCHES, 1.8 + text_inches(3.5)))
    axes, handles, every = picture.axes[0, 0], [], [*chart.lines, *chart.reference_lines]
    axes.grid(True)
    for number, line in enumerate(every):
        if number < len(chart.lines):
            # The best policy comes first, and is drawn on top.
            look = looks[line.name] | {"zorder": 3 - number / len(every)}
        else:
            dashes = _YARDSTICK_DASHES[(len(every) - 1 - number) % len(_YARDSTICK_DASHES)]
            look = {"color": "black", "linestyle": dashes, "linewidth": 0.9, "marker": "none"}
        turn = (number + 0.5) / len(every)
        if places is None:
            handles.append(_draw_curve(axes, line, look, turn))
        else:
            handles.append(_draw_points(axes, line, look, turn, places))
        y = chart.y.column
        bounds = {} if line.low is None else {f"{y}_low": line.low, f"{y}_high": line.high}
        picture.keep(line.name, **{chart.x.column: line.x, y: line.y}, **bounds)

    log = not chart.y.is_share and is_squashed(np.median(line.y) for line in chart.lines)
    highs = [] if log else [line.high for line in every if line.high is not None]
    values = np.concatenate([*(line.y for line in every), *highs])
    set_scale(axes, "y", chart.y, values, log, letters_in(2))
    picture.add_legend(handles, [line.name for line in every])
    return picture, axes


def _draw_curve(axes: Axes, line: Line, look: dict[str, Any], turn: float) -> Line2D:
    """Lines take turns with their markers, which would otherwise hide each other."""
    stride = max(1, len(line.x) // _MARKERS_PER_LINE)
    look = look | {"markevery": (int(turn * stride), stride)}
    if line.low is not None and line.high is not None:
        known = np.isfinite(line.low)
        band = np.asarray(line.x)[known], line.low[known], line.high[known]
        if known.sum() == 1:
            axes.vlines(*band, colors=look["color"], linewidth=0.8)
        else:
            axes.fill_between(*band, color=look["color"], alpha=0.18, linewidth=0)
    return axes.plot(line.x, line.y, **look)[0]


def _draw_points(
    axes: Axes, line: Line, look: dict[str, Any], turn: float, places: dict[Any, float]
) -> Line2D:
    """Numbers are joined. Names stand alone, side by side, with their intervals as bars."""
    named = np.array([isinstance(value, str) for value in line.x])
    x = np.array([places[value] for value in line.x], float) + 0.6 * (turn - 0.5) * named
    alone = named | (np.count_nonzero(~named) == 1)
    low, high = (np.full(len(x), np.nan) if each is None else each for each in line[3:])
    if alone.any():
        axes.vlines(x[alone], low[alone], high[alone], colors=look["color"], linewidth=0.8)
        marker = "_" if look["marker"] == "none" else look["marker"]
        unjoined: dict[str, Any] = look | {"linestyle": "", "marker": marker}
        (handle,) = axes.plot(x[alone], line.y[alone], **unjoined)
    if not alone.all():
        joined = Line(line.name, *(each[~alone] for each in (x, line.y, low, high)))
        handle = _draw_curve(axes, joined, look, turn)
    return handle
