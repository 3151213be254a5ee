"""Axes that keep good policies apart when a poor one is far away."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
)

from beamcli.report.drawing.lettering import lettered
from beamcli.report.drawing.picture import Quantity

_SQUASHING_RATIO = 6
_MOST_DECADES = 3


def is_squashed(levels: Iterable[float]) -> bool:
    """Whether, on a linear axis up to the largest of `levels`, the least would lie on its floor."""
    positive = [level for level in levels if level > 0]
    return bool(positive) and max(positive) > _SQUASHING_RATIO * min(positive)


def tick_format(quantity: Quantity) -> FuncFormatter:
    """Plain numbers or percentages, and never powers of ten."""
    factor, sign = (100, "%") if quantity.is_share else (1, "")
    return FuncFormatter(lambda value, _: lettered(f"{factor * value:,.10g}{sign}"))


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
    axis.set_label_text(lettered(title, letters))
