"""Matplotlib's settings for figures of a paper's column, under those of the user."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.font_manager import FontProperties

from beamcli.errors import BeamcliError
from beamcli.report.drawing.lettering import fonts_for

COLUMN_INCHES = 3.5
PAGE_INCHES = 7.16
MUTED = "#555555"

_FONT_POINTS = 7
_STYLE: dict[Any, Any] = {
    "font.size": _FONT_POINTS,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "axes.axisbelow": True,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.7,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "savefig.dpi": 200,
}


@contextmanager
def figure_style(names: Iterable[str], styles: Sequence[str] = ()) -> Iterator[None]:
    """Our settings wherever the user has chosen none, then `styles`, then fonts for `names`."""
    ours = {key: value for key, value in _STYLE.items() if not is_chosen(key)}
    with matplotlib.rc_context(ours):
        for style in styles:
            try:
                matplotlib.style.use(style)
            except (OSError, UnicodeError) as error:
                known = ", ".join(name for name in matplotlib.style.available if name[0] != "_")
                raise BeamcliError(
                    f"--style {style} is neither a file of Matplotlib settings nor one of {known}."
                ) from error
        matplotlib.rcParams["font.family"] = fonts_for(names)
        yield


def is_chosen(key: Any) -> bool:
    """Whether a matplotlibrc or a style has changed this setting."""
    return bool(matplotlib.rcParams[key] != matplotlib.rcParamsDefault[key])


def text_inches(lines: float) -> float:
    """The height of so many lines of text."""
    return lines * 1.3 * _text_points() / 72


def letters_in(inches: float) -> int:
    """About how many letters fit a width."""
    return max(6, int(inches * 72 / (0.56 * _text_points())))


def _text_points() -> float:
    """The largest text that a style sets for axes and legends."""
    keys: tuple[Any, ...] = ("axes.labelsize", "legend.fontsize", "ytick.labelsize")
    return max(FontProperties(size=matplotlib.rcParams[key]).get_size_in_points() for key in keys)
