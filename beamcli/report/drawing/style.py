"""Matplotlib's settings for a paper's column, and users' text as a figure's labels."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.mathtext import MathTextParser

from beamcli.errors import BeamcliError
from beamcli.report.text import escaped, split_tex, wrapped

MUTED = "#555555"

# IEEEtran's column is 3.487 inches wide, and its text 7.140.
_COLUMN_SIZE_INCHES = [3.48, 2.3]
_PAGE_INCHES = 7.13

_OUR_SETTINGS: dict[Any, Any] = {
    # STIX comes with Matplotlib, matches a paper's Times, and is embedded in a PDF in half the
    # time that DejaVu takes.
    "font.family": ["STIXGeneral"],
    "mathtext.fontset": "stix",
    "font.size": 8,
    "figure.figsize": _COLUMN_SIZE_INCHES,
    "axes.titlesize": "medium",
    "axes.titley": 1.0,  # Otherwise every draw measures the ticks again to place the title.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "legend.loc": "lower center",  # We put a legend with this location under the axes.
    "legend.frameon": False,
    "legend.handlelength": 3,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.7,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "ps.fonttype": 42,
    "savefig.dpi": 200,
}

# Matplotlib takes each letter from the first family that has it.
_FALLBACK_FONTS = (
    *("DejaVu Sans", "Noto Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei"),
    *("Noto Sans Devanagari", "Noto Sans Thai", "Arial Unicode MS", "PingFang SC"),
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)

_tex_labels: ContextVar[Sequence[str]] = ContextVar("tex_labels", default=())


class FigureStyle(NamedTuple):
    """All the global state that drawing reads, so that any process draws a figure alike.

    settings: Matplotlib's rcParams. fonts: its list of fonts, to which a user may have added.
    tex_labels: the policies' labels that are TeX, and so are not escaped.
    """

    settings: dict[Any, Any]
    fonts: list[Any]
    tex_labels: Sequence[str]

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _tex_labels.set(self.tex_labels)
        fontManager.ttflist += self.fonts[len(fontManager.ttflist) :]
        try:
            with matplotlib.rc_context(self.settings):
                yield
        finally:
            _tex_labels.reset(token)


def figure_style(
    texts: Iterable[str] = (), styles: Sequence[str] = (), tex_labels: Sequence[str] = ()
) -> FigureStyle:
    """Combine our settings, the user's matplotlibrc and then `styles`; a later one wins.

    Fonts for other scripts are added if any of the `texts` to be drawn needs them.
    """
    settings = matplotlib.rcParams
    ours = {key: value for key, value in _OUR_SETTINGS.items() if not is_chosen(key)}
    with matplotlib.rc_context(ours):
        for style in styles:
            try:
                matplotlib.style.use(style)
            except (OSError, UnicodeError) as error:
                known = ", ".join(name for name in matplotlib.style.available if name[0] != "_")
                raise BeamcliError(
                    f"--style {style} is neither a file of Matplotlib settings nor one of {known}."
                ) from error
        # A style may name its font without naming the family, which is sans-serif by default.
        if settings["font.family"] == ours.get("font.family") and is_chosen("font.sans-serif"):
            settings["font.family"] = "sans-serif"
        if not all(text.isascii() for text in texts):
            installed = fontManager.get_font_names()
            fallbacks = [family for family in _FALLBACK_FONTS if family in installed]
            settings["font.family"] = [*settings["font.family"], *fallbacks]
        if not settings["text.usetex"]:
            _check_formulas(tex_labels)
        chosen = {key: settings[key] for key in settings if key != "backend"}
    return FigureStyle(chosen, fontManager.ttflist, tex_labels)


def _check_formulas(labels: Iterable[str]) -> None:
    for label in labels:
        try:
            MathTextParser("path").parse(label)
        except ValueError as error:
            raise BeamcliError(
                f"Matplotlib cannot set the label {label}. Mend its TeX, or give a --style with "
                "text.usetex: True to have LaTeX set it."
            ) from error


def is_chosen(key: Any) -> bool:
    """Whether one of Matplotlib's settings differs from its default."""
    return bool(matplotlib.rcParams[key] != matplotlib.rcParamsDefault[key])


def column_inches() -> float:
    return float(matplotlib.rcParams["figure.figsize"][0])


def page_inches() -> float:
    return max(_PAGE_INCHES, column_inches())


def has_our_size() -> bool:
    """Whether the user has left the size of figures to us."""
    return list(matplotlib.rcParams["figure.figsize"]) == _COLUMN_SIZE_INCHES


def text_inches(lines: float) -> float:
    """Give the height of so many lines of text."""
    return lines * 1.2 * _text_points() / 72


def letters_in(inches: float) -> int:
    """Estimate how many letters fit in a width."""
    is_narrow = matplotlib.rcParams["font.family"][0] == _OUR_SETTINGS["font.family"][0]
    return max(6, int(inches * 72 / ((0.46 if is_narrow else 0.56) * _text_points())))


def _text_points() -> float:
    """Give the size of the largest text on axes and in legends."""
    keys: tuple[Any, ...] = ("axes.labelsize", "legend.fontsize", "ytick.labelsize")
    return max(FontProperties(size=matplotlib.rcParams[key]).get_size_in_points() for key in keys)


def escape_label(text: str, letters: int = 1000) -> str:
    """Prepare text so that Matplotlib draws it as it is, in lines of at most so many letters.

    A TeX label at the start of the text is passed on unchanged.
    """
    tex, rest = split_tex(text, _tex_labels.get())
    printable = "".join(
        letter if letter.isprintable() else f"<U+{ord(letter):04X}>"
        for letter in " ".join(rest.split())
    )
    lines = wrapped(printable, letters)
    if matplotlib.rcParams["text.usetex"]:
        plain = "\n".join(map(escaped, lines))
    else:
        plain = "\n".join(lines).replace("$", r"\$")
    separator = " " if len(text) <= letters else "\n"
    return separator.join(part for part in (tex, plain) if part)


def colour_map() -> Colormap:
    """Give the user's colour map, or else viridis without its palest end, which prints as white."""
    if is_chosen("image.cmap"):
        return matplotlib.colormaps[matplotlib.rcParams["image.cmap"]]
    return ListedColormap(matplotlib.colormaps["viridis"](np.linspace(0, 0.9, 256)))
