"""A figure that records the numbers which it draws, and the scales of its axes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from beamcli.report.drawing.style import escape_label, has_our_size, letters_in

_HANDLE_LETTERS = 8
_MOST_COLUMNS = 6

_SQUASHING_RATIO = 6
_MOST_DECADES = 3


class Quantity(NamedTuple):
    """What an axis shows: its column in the figure's CSV, and its title.

    A share is shown in percent. A share, or a quantity that `is_linear`, never gets a log scale.
    """

    column: str
    title: str
    is_share: bool = False
    is_linear: bool = False

    def needs_log_scale(self, levels: Iterable[float]) -> bool:
        """Whether the largest of the policies' levels is over six times the smallest."""
        positive = [level for level in levels if level > 0]
        if self.is_share or self.is_linear or not positive:
            return False
        return max(positive) > _SQUASHING_RATIO * min(positive)


class DataFigure:
    """A Matplotlib figure with a grid of `axes`, and `records` of the numbers drawn in them."""

    def __init__(
        self,
        size_inches: tuple[float, float] | None = None,
        shape: tuple[int, int] = (1, 1),
        layout: Any = "constrained",
        **sharing: Any,
    ) -> None:
        self.figure = Figure(figsize=size_inches, layout=layout)
        self.axes: np.ndarray = self.figure.subplots(*shape, squeeze=False, **sharing)
        self.records: list[dict[str, Any]] = []

    def record(self, series: str, **columns: Any) -> None:
        """Add rows to the figure's CSV. Each column is an array, or one value for every row."""
        self.records.append({"series": series, **columns})

    def grow(self, inches: float) -> None:
        """Make the figure taller, unless the user's style sets its size."""
        if has_our_size():
            self.figure.set_figheight(self.figure.get_figheight() + inches)

    def add_legend(self, handles: Sequence[Artist], names: Sequence[str]) -> None:
        """Add a legend under the axes in as many columns as fit, or where a style puts it."""
        room = letters_in(self.figure.get_figwidth())
        texts = [escape_label(name, room - _HANDLE_LETTERS) for name in names]
        if matplotlib.rcParams["legend.loc"] != "lower center" and self.axes.size == 1:
            self.axes[0, 0].legend(handles, texts)
            return
        usual = np.mean([len(text.partition("\n")[0]) for text in texts]) + _HANDLE_LETTERS
        for columns in range(min(len(texts), _MOST_COLUMNS, round(room / usual) or 1), 0, -1):
            legend = self.figure.legend(handles, texts, loc="outside lower center", ncols=columns)
            extent = legend.get_window_extent()
            if columns == 1 or extent.width <= 0.97 * self.figure.bbox.width:
                break
            legend.remove()
        self.grow(extent.height / self.figure.dpi)


def tick_format(quantity: Quantity) -> FuncFormatter:
    """Format ticks as plain numbers or percentages, and never as powers of ten."""
    factor, sign = (100, "%") if quantity.is_share else (1, "")
    sign = escape_label(sign)
    return FuncFormatter(lambda value, _: f"{factor * value:,.10g}{sign}")


def set_scale(
    axes: Axes, side: str, quantity: Quantity, values: np.ndarray, log: bool, letters: int
) -> None:
    """Give the "x" or "y" side its title, and a scale on which all of `values` are seen.

    The title says if the scale is logarithmic. If such a scale would have to reach 0 or span more
    than three decades, its low end is linear.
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
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        if len(values) and values.min() >= 0:
            top = min(1.02, 1.08 * values.max()) if quantity.is_share else 1.06 * values.max()
            axes.set(**{f"{side}lim": (0, top or 1)})
    axis.set_major_formatter(tick_format(quantity))
    axis.set_label_text(escape_label(title, letters))
