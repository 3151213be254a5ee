"""Charts with a line or a labelled row for each policy, and intervals as bands or bars."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D

from beamcli.report.drawing.colours import Styles
from beamcli.report.drawing.figure import DataFigure, Quantity, set_scale
from beamcli.report.drawing.style import (
    MUTED,
    column_inches,
    escape_label,
    letters_in,
    page_inches,
    text_inches,
)
from beamcli.results.intervals import Estimate

_MARKERS_PER_LINE = 7
_MOST_TICKS = 9
_REFERENCE_LOOKS = (((0, (1, 1.2)), "*"), ((0, (6, 1.5, 1, 1.5, 1, 1.5)), "_"))
_NAME_INCHES = 1.3


class Line(NamedTuple):
    """One series. `x` holds numbers, or names such as those of cities.

    `low` and `high` bound its intervals, with NaN where there is none. Unless `is_joined`, its
    points stand alone.
    """

    name: str
    x: Any
    y: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    is_joined: bool = True


class Chart(NamedTuple):
    """The contents of a figure of lines. Reference lines are drawn in black."""

    x: Quantity
    y: Quantity
    lines: Sequence[Line]
    reference_lines: Sequence[Line] = ()


def curves(
    chart: Chart, styles: Styles, log_x: bool = False, marks: Mapping[float, str] | None = None
) -> DataFigure:
    """Draw lines against numbers, such as steps. `marks` puts small texts above the axes."""
    drawing, axes = _draw(chart, styles, {})
    places = np.concatenate([line.x for line in (*chart.lines, *chart.reference_lines)])
    set_scale(axes, "x", chart.x, places.astype(float), log_x, letters_in(column_inches() - 0.5))
    if not log_x and (places == places.round()).all():
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    look: dict[str, Any] = {"ha": "center", "size": "small", "color": MUTED}
    to_share, last_share = axes.transScale + axes.transLimits, -1.0
    for place, text in sorted((marks or {}).items()):
        # A text that would overlap the one before it moves to the right.
        last_share = max(to_share.transform((place, 1))[0], last_share + 0.035)
        look["rotation"] = 90 if len(text) > 2 else 0  # A lone 8 on its side reads as infinity.
        axes.text(last_share, 1.02, escape_label(text), transform=axes.transAxes, **look)
    return drawing


def points(chart: Chart, styles: Styles, texts: Mapping[Any, str]) -> DataFigure:
    """Draw lines against the few values of a setting, with a tick at each value.

    `texts` gives the values in order, with their labels. Only numbers are joined, so no line links
    two cities.
    """
    ordered = list(texts)
    names = [value for value in ordered if isinstance(value, str)]
    places = dict(zip(ordered, range(len(ordered)) if names else ordered, strict=True))
    drawing, axes = _draw(chart, styles, places)
    title = chart.x.title
    if names:
        axes.set_xlim(-0.5, len(ordered) - 0.5)
        axes.grid(False, axis="x")
    elif "(dB" not in title and _is_geometric(ordered):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        title += ", log scale"
    ticks = ordered if names else ordered[:: math.ceil(len(ordered) / _MOST_TICKS)]
    width_inches = column_inches() - 0.7
    letters = letters_in(width_inches / len(ticks))
    upright = len(ticks) > 4 and any(len(name) > letters for name in names)
    labels = [escape_label(texts[value], 16 if upright else max(letters, 8)) for value in ticks]
    axes.set_xticks([places[value] for value in ticks], labels, rotation=90 if upright else 0)
    axes.set_xlabel(escape_label(title, letters_in(width_inches)))
    if upright:
        drawing.grow(text_inches(6))
    return drawing


def _is_geometric(numbers: Sequence[float]) -> bool:
    """Whether ascending numbers span a factor of 8, and are more evenly spaced as logarithms."""
    if len(numbers) < 3 or not 0 < 8 * numbers[0] <= numbers[-1]:
        return False
    steps, ratios = np.diff(numbers), np.diff(np.log(numbers))
    return bool(ratios.max() / ratios.min() < steps.max() / steps.min())


def _draw(chart: Chart, styles: Styles, places: Mapping[Any, float]) -> tuple[DataFigure, Axes]:
    """Draw a chart's lines, its y axis and its legend. `places` gives each name its x."""
    drawing = DataFigure()
    axes, handles, every = drawing.axes[0, 0], [], [*chart.lines, *chart.reference_lines]
    for number, line in enumerate(every):
        if number < len(chart.lines):
            # The best policy comes first, and is drawn on top.
            style = styles[line.name] | {"zorder": 3 - number / len(every)}
        else:
            dashes, marker = _REFERENCE_LOOKS[(len(every) - 1 - number) % len(_REFERENCE_LOOKS)]
            stands_alone = len(line.x) == 1 or any(isinstance(value, str) for value in line.x)
            style = {"color": "black", "linestyle": dashes, "markersize": 7}
            style["marker"] = marker if stands_alone else "none"
        handles.append(_draw_line(axes, line, style, (number + 0.5) / len(every), places))
        y = chart.y.column
        bounds = {} if line.low is None else {f"{y}_low": line.low, f"{y}_high": line.high}
        drawing.record(line.name, **{chart.x.column: line.x, y: line.y}, **bounds)

    log = chart.y.needs_log_scale(np.median(line.y) for line in chart.lines)
    highs = [] if log else [line.high for line in every if line.high is not None]
    values = np.concatenate([*(line.y for line in every), *highs])
    set_scale(axes, "y", chart.y, values, log, letters_in(drawing.figure.get_figheight() - 0.4))
    drawing.add_legend(handles, [line.name for line in every])
    return drawing, axes


def _draw_line(
    axes: Axes, line: Line, style: dict[str, Any], offset: float, places: Mapping[Any, float]
) -> Line2D:
    """Join a line's numbers under a band, and draw its other points alone with error bars.

    `offset`, from 0 to 1, staggers the markers of different lines so that none is hidden.
    """
    named = np.array([isinstance(value, str) for value in line.x])
    x = np.array([places.get(value, value) for value in line.x], float)
    x += 0.6 * (offset - 0.5) * named
    alone = named | (np.count_nonzero(~named) == 1) | (not line.is_joined)
    low, high = (np.full(len(x), np.nan) if end is None else end for end in (line.low, line.high))
    banded = ~alone & np.isfinite(low)
    barred = (alone | (np.count_nonzero(banded) == 1)) & np.isfinite(low)
    if barred.any():
        axes.vlines(x[barred], low[barred], high[barred], colors=style["color"], linewidth=0.8)
    if (banded := banded & ~barred).any():
        band = x[banded], low[banded], high[banded]
        axes.fill_between(*band, color=style["color"], alpha=0.18, linewidth=0)
    if alone.any():
        unjoined: dict[str, Any] = style | {"linestyle": ""}
        (handle,) = axes.plot(x[alone], line.y[alone], **unjoined)
    if not alone.all():
        stride = max(1, len(x) // _MARKERS_PER_LINE)
        staggered: dict[str, Any] = style | {"markevery": (int(offset * stride), stride)}
        (handle,) = axes.plot(x[~alone], line.y[~alone], **staggered)
    return handle


def dots(
    panels: Mapping[Quantity, Mapping[str, Estimate]],
    styles: Styles,
    reference_lines: Mapping[str, float] | None = None,
) -> DataFigure:
    """Draw a panel for each quantity, with a marker and an interval in each policy's row.

    The `reference_lines` cross the first panel.
    """
    names, reference_lines = list(next(iter(panels.values()))), reference_lines or {}
    drawing, letters = _policy_rows(names, len(panels), 1.35)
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
        means = [value.mean for value in estimates.values()]
        # A bound of 0 or less is left out, so that it does not rule out a log scale.
        bounds = [end for value in estimates.values() for end in value[1:] if end and end > 0]
        others = reference_lines.values() if axes is drawing.axes[0, 0] else ()
        values = np.array([*means, *bounds, *others])
        set_scale(axes, "x", quantity, values, quantity.needs_log_scale(means), letters)
    if handles:
        drawing.add_legend(handles, list(reference_lines))
    return drawing


def histogram_rows(
    quantity: Quantity,
    histograms: Mapping[int, tuple[np.ndarray, Mapping[str, np.ndarray]]],
    styles: Styles,
) -> DataFigure:
    """Draw a panel for each step, with a histogram in each policy's row.

    `histograms` gives, for each step, the edges of the bins and each policy's counts.
    """
    names = list(next(iter(histograms.values()))[1])
    drawing, letters = _policy_rows(names, len(histograms), max(2.2, 9 / len(names)))
    for axes, (step, (edges, policies)) in zip(drawing.axes[0], histograms.items(), strict=True):
        for row, (series, counts) in enumerate(policies.items()):
            in_row = Affine2D().scale(1, -0.85 / counts.max()).translate(0, row + 0.4)
            colour = styles[series]["color"]
            axes.stairs(counts, edges, fill=True, color=colour, transform=in_row + axes.transData)
            drawing.record(series, step=step, start=edges[:-1], end=edges[1:], links=counts)
        axes.set_yticks(np.arange(len(names)) + 0.4, minor=True)
        axes.set_ylim(len(names) - 0.6, -0.5)
        axes.grid(True, "minor", "y", color=MUTED, linewidth=0.4)
        titled = quantity._replace(title=f"{quantity.title} at step {step:,}")
        set_scale(axes, "x", titled, edges, False, letters)
    return drawing


def _policy_rows(names: Sequence[str], panels: int, row_lines: float) -> tuple[DataFigure, int]:
    """Make a figure with a row for each name, and give the letters that fit under each panel.

    `row_lines` is the least height of a row, in lines of text.
    """
    texts = [escape_label(name, letters_in(_NAME_INCHES)) for name in names]
    # A long name may spill out of its row, as long as it clears its neighbours.
    text_lines = np.convolve([text.count("\n") + 1 for text in texts], [0.5, 0.5]).max()
    height_inches = text_inches(5 + len(names) * max(row_lines, 0.3 + text_lines))
    width_inches = column_inches() if panels == 1 else page_inches()
    drawing = DataFigure((width_inches, height_inches), (1, panels), sharey=True)
    drawing.axes[0, 0].set_yticks(range(len(names)), texts)
    drawing.axes[0, 0].set_ylim(len(names) - 0.4, -0.6)
    for axes in drawing.axes[0]:
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", which="both", length=0)
    return drawing, letters_in((width_inches - _NAME_INCHES) / panels)
