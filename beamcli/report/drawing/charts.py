"""Charts with a line or a labelled row per policy, and intervals as bands or bars."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D

from beamcli.report.drawing.figure import DataFigure, Quantity, set_scale
from beamcli.report.drawing.style import (
    COLUMN_INCHES,
    MUTED,
    PAGE_INCHES,
    Styles,
    escape_label,
    letters_in,
    text_inches,
)
from beamcli.results.intervals import Estimate

_MARKERS_PER_LINE = 7
_MOST_TICKS = 9
_REFERENCE_DASHES = ((0, (1, 1.2)), (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (2.5, 2.5)))

_BINS = 40
_NAME_INCHES = 1.3


class Line(NamedTuple):
    """`x` holds numbers, or names such as those of cities. A bound is NaN where none is known."""

    name: str
    x: Any
    y: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None


class Chart(NamedTuple):
    """What a figure of lines shows. Reference lines are drawn in black."""

    x: Quantity
    y: Quantity
    lines: Sequence[Line]
    reference_lines: Sequence[Line] = ()


def curves(
    name: str, caption: str, chart: Chart, styles: Styles, log_x: bool = False
) -> DataFigure:
    """Lines over numbers, such as steps."""
    drawing, axes = _draw(name, caption, chart, styles, None)
    places = np.concatenate([line.x for line in chart.lines]).astype(float)
    set_scale(axes, "x", chart.x, places, log_x, letters_in(3))
    if not log_x and (places == places.round()).all():
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    return drawing


def points(
    name: str, caption: str, chart: Chart, styles: Styles, texts: Mapping[Any, str] | None = None
) -> DataFigure:
    """Lines over the few values of a setting. Only numbers are joined: no line links two cities.

    `texts` are what the ticks say, if that is more than their values.
    """
    values = {value for line in chart.lines for value in line.x}
    numbers = sorted(value for value in values if not isinstance(value, str))
    names = sorted(values.difference(numbers))
    ordered = [*numbers, *names]
    places = dict(zip(ordered, range(len(ordered)) if names else numbers, strict=True))
    drawing, axes = _draw(name, caption, chart, styles, places)
    if names:
        axes.set_xlim(-0.5, len(ordered) - 0.5)
        axes.grid(False, axis="x")
    elif 0 < 8 * numbers[0] <= numbers[-1] and "(dB" not in chart.x.title:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = ordered if names else ordered[:: -(-len(ordered) // _MOST_TICKS)]
    upright = len(ticks) > 4 and bool(names)
    letters = 16 if upright else letters_in(2.8 / len(ticks))
    texts = texts or {
        value: escape_label(value, letters) if value in names else f"{value:,.6g}"
        for value in ticks
    }
    axes.set_xticks(
        [places[value] for value in ticks],
        [texts[value] for value in ticks],
        rotation=90 * upright,
    )
    axes.set_xlabel(escape_label(chart.x.title, letters_in(3)))
    drawing.figure.set_figheight(drawing.figure.get_figheight() + text_inches(6 * upright))
    return drawing


def _draw(
    name: str,
    caption: str,
    chart: Chart,
    styles: Styles,
    places: dict[Any, float] | None,
) -> tuple[DataFigure, Axes]:
    drawing = DataFigure(name, caption, (COLUMN_INCHES, 1.8 + text_inches(3.5)))
    axes, handles, every = drawing.axes[0, 0], [], [*chart.lines, *chart.reference_lines]
    axes.grid(True)
    for number, line in enumerate(every):
        if number < len(chart.lines):
            # The best policy comes first, and is drawn on top.
            style = styles[line.name] | {"zorder": 3 - number / len(every)}
        else:
            dashes = _REFERENCE_DASHES[(len(every) - 1 - number) % len(_REFERENCE_DASHES)]
            style = {"color": "black", "linestyle": dashes, "linewidth": 0.9, "marker": "none"}
        turn = (number + 0.5) / len(every)
        if places is None:
            handles.append(_draw_curve(axes, line, style, turn))
        else:
            handles.append(_draw_points(axes, line, style, turn, places))
        y = chart.y.column
        bounds = {} if line.low is None else {f"{y}_low": line.low, f"{y}_high": line.high}
        drawing.record(line.name, **{chart.x.column: line.x, y: line.y}, **bounds)

    log = chart.y.is_squashed(np.median(line.y) for line in chart.lines)
    highs = [] if log else [line.high for line in every if line.high is not None]
    values = np.concatenate([*(line.y for line in every), *highs])
    set_scale(axes, "y", chart.y, values, log, letters_in(2))
    drawing.add_legend(handles, [line.name for line in every])
    return drawing, axes


def _draw_curve(axes: Axes, line: Line, style: dict[str, Any], turn: float) -> Line2D:
    """Lines take turns with their markers, which would otherwise hide each other."""
    stride = max(1, len(line.x) // _MARKERS_PER_LINE)
    style = style | {"markevery": (int(turn * stride), stride)}
    if line.low is not None and line.high is not None:
        known = np.isfinite(line.low)
        band = np.asarray(line.x)[known], line.low[known], line.high[known]
        if known.sum() == 1:
            axes.vlines(*band, colors=style["color"], linewidth=0.8)
        else:
            axes.fill_between(*band, color=style["color"], alpha=0.18, linewidth=0)
    return axes.plot(line.x, line.y, **style)[0]


def _draw_points(
    axes: Axes, line: Line, style: dict[str, Any], turn: float, places: dict[Any, float]
) -> Line2D:
    """Numbers are joined. Names stand alone, side by side, with their intervals as bars."""
    named = np.array([isinstance(value, str) for value in line.x])
    x = np.array([places[value] for value in line.x], float) + 0.6 * (turn - 0.5) * named
    alone = named | (np.count_nonzero(~named) == 1)
    low, high = (np.full(len(x), np.nan) if each is None else each for each in line[3:])
    if alone.any():
        axes.vlines(x[alone], low[alone], high[alone], colors=style["color"], linewidth=0.8)
        marker = "_" if style["marker"] == "none" else style["marker"]
        unjoined: dict[str, Any] = style | {"linestyle": "", "marker": marker}
        (handle,) = axes.plot(x[alone], line.y[alone], **unjoined)
    if not alone.all():
        joined = Line(line.name, *(each[~alone] for each in (x, line.y, low, high)))
        handle = _draw_curve(axes, joined, style, turn)
    return handle


def dots(
    name: str,
    caption: str,
    panels: Mapping[Quantity, Mapping[str, Estimate]],
    styles: Styles,
    reference_lines: Mapping[str, float] | None = None,
) -> DataFigure:
    """A marker and an interval per policy. The `reference_lines` run across the first panel."""
    names, reference_lines = list(next(iter(panels.values()))), reference_lines or {}
    drawing, letters = _policy_rows(name, caption, names, len(panels), 1.35)
    handles: list[Line2D] = []
    for series, value in reference_lines.items():
        dashes = (0, (1 + 3 * len(handles), 1.2))
        handles.append(drawing.axes[0, 0].axvline(value, color="black", linestyle=dashes))
        drawing.record(series, score=next(iter(panels)).column, mean=value)
    for axes, (quantity, estimates) in zip(drawing.axes[0], panels.items(), strict=True):
        for row, (series, (mean, low, high)) in enumerate(estimates.items()):
            if low is not None:
                axes.hlines(row, low, high, colors=styles[series]["color"])
            axes.plot(mean, row, **styles[series], clip_on=False)
            drawing.record(series, score=quantity.column, mean=mean, low=low, high=high)
        means = [each.mean for each in estimates.values()]
        log = quantity.is_squashed(means)
        highs = [each.high for each in estimates.values() if each.high is not None]
        others = reference_lines.values() if axes is drawing.axes[0, 0] else ()
        set_scale(axes, "x", quantity, np.array([*means, *highs, *others]), log, letters)
    if handles:
        drawing.add_legend(handles, list(reference_lines))
    return drawing


def histogram_rows(
    name: str,
    caption: str,
    quantity: Quantity,
    samples: Mapping[int, Mapping[str, np.ndarray]],
    styles: Styles,
) -> DataFigure:
    """A panel per step, and in it a histogram per policy, scaled to its own tallest bar."""
    names = list(next(iter(samples.values())))
    drawing, letters = _policy_rows(name, caption, names, len(samples), 2.2, tall=True)
    for axes, (step, values) in zip(drawing.axes[0], samples.items(), strict=True):
        top = max(float(np.quantile(each, 0.99)) for each in values.values())
        edges = np.linspace(0, top or 1, _BINS + 1)
        for row, (series, sample) in enumerate(values.items()):
            counts, _ = np.histogram(sample.clip(0, edges[-1]), edges)
            in_row = Affine2D().scale(1, -0.85 / counts.max()).translate(0, row + 0.4)
            axes.stairs(
                counts,
                edges,
                fill=True,
                color=styles[series]["color"],
                transform=in_row + axes.transData,
            )
            drawing.record(series, step=step, start=edges[:-1], end=edges[1:], links=counts)
        axes.set_yticks(np.arange(len(names)) + 0.4, minor=True)
        axes.set_ylim(len(names) - 0.6, -0.5)
        axes.grid(True, "minor", "y", color=MUTED, linewidth=0.4)
        titled = quantity._replace(title=f"{quantity.title} at step {step:,}")
        set_scale(axes, "x", titled, edges, False, letters)
    return drawing


def _policy_rows(
    name: str, caption: str, names: Sequence[str], panels: int, row_lines: float, tall: bool = False
) -> tuple[DataFigure, int]:
    """The figure, and how many letters fit under each panel. If `tall`, few rows are taller."""
    texts = [escape_label(each, letters_in(_NAME_INCHES)) for each in names]
    # A name may spill over its row, as long as it clears its neighbours.
    text_lines = np.convolve([text.count("\n") + 1 for text in texts], [0.5, 0.5]).max()
    row_lines = max(row_lines, 9 / len(names)) if tall else row_lines
    height_inches = text_inches(5 + len(names) * max(row_lines, 0.3 + text_lines))
    width_inches = COLUMN_INCHES if panels == 1 else PAGE_INCHES
    drawing = DataFigure(name, caption, (width_inches, height_inches), (1, panels), sharey=True)
    drawing.axes[0, 0].set_yticks(range(len(names)), texts)
    drawing.axes[0, 0].set_ylim(len(names) - 0.4, -0.6)
    for axes in drawing.axes[0]:
        axes.grid(True, axis="x")
        axes.tick_params(axis="y", which="both", length=0)
    return drawing, letters_in((width_inches - _NAME_INCHES) / panels)
