"""Matplotlib's settings for a paper's column, users' text as labels, and each policy's style."""

import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.colors import Colormap, ListedColormap, to_hex, to_rgb
from matplotlib.font_manager import FontProperties, fontManager

from beamcli.errors import BeamcliError
from beamcli.policies.registry import POLICIES
from beamcli.report.latex import escaped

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

# Matplotlib takes each letter from the first family that has it.
_FALLBACK_FONTS = (
    *("DejaVu Sans", "Noto Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei"),
    *("Noto Sans Devanagari", "Noto Sans Thai", "Arial Unicode MS", "PingFang SC"),
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)

Styles = Mapping[str, dict[str, Any]]

# The colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
_COLOURS = (
    *("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#332288"),
    *("#999933", "#44AA99", "#AA4499", "#117733", "#CC6677", "#664400", "#777777", "#EE3377"),
)
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*", "p", "d", "h", "x", "+", "1")
# Dots are left to the reference lines.
_DASHES = ("-", (0, (4, 1.5)), (0, (4, 1, 1, 1)), (0, (7, 1.5)))

# The built-in policies of each colour. Those of one colour seldom meet in a figure.
_SHARING = (
    ("pr-bayes",),
    ("pr-greedy", "pr-probe", "strongest"),
    ("gp-ucb", "myopic", "kalman"),
    ("pr-etc", "hiepm", "linucb", "extrapolate"),
    ("ucb", "two-tier", "fml", "hold"),
    ("two-stage", "subset", "brew"),
    ("lse", "neural", "sliding-ucb", "recurrent"),
    ("pr-track", "pr-site", "hba"),
    ("bisection", "binary-search", "point", "exp3"),
    ("ub3", "auer", "active-sensing"),
    ("imed-mb", "fingerprint", "survey-ucb"),
    ("osub", "one-end-at-a-time", "batch-ucb"),
    ("compressive",),
    ("sweep",),
    ("random",),
    ("mamba", "uba"),
)
_PLACES = {title: place for place, titles in enumerate(_SHARING) for title in titles}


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
        if not all(name.isascii() for name in names):
            installed = fontManager.get_font_names()
            fallbacks = [family for family in _FALLBACK_FONTS if family in installed]
            matplotlib.rcParams["font.family"] = [*matplotlib.rcParams["font.family"], *fallbacks]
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


def escape_label(text: str, width: int = 1000) -> str:
    """`text` as Matplotlib must be given it, in lines that break at spaces, colons and commas."""
    text = "".join(
        letter if letter.isprintable() else f"<U+{ord(letter):04X}>"
        for letter in " ".join(text.split())
    )
    # Text wraps at tabs too, and those are then taken out.
    breakable = text.replace(":", ":\t").replace(",", ",\t")
    lines = textwrap.wrap(breakable, width, expand_tabs=False, replace_whitespace=False)
    lines = [line.replace("\t", "") for line in lines]
    if matplotlib.rcParams["text.usetex"]:
        return "\n".join(map(escaped, lines))
    return "\n".join(lines).replace("$", r"\$")


def colour_map() -> Colormap:
    """The user's, or viridis without its palest end, which in greyscale would look like paper."""
    if is_chosen("image.cmap"):
        return matplotlib.colormaps[matplotlib.rcParams["image.cmap"]]
    return ListedColormap(matplotlib.colormaps["viridis"](np.linspace(0, 0.9, 256)))


def policy_styles(specs: Mapping[str, str]) -> Styles:
    """Plot keywords for each name, given the spec of the policy that bears it.

    Markers and dashes tell policies apart in greyscale.
    A built-in policy has one colour in every report, whatever its name; its further variants
    have shades of that. A user's policy takes the colour that is least used. So does every
    marker, if its own is taken.
    """
    colours: Sequence[Any] = _COLOURS
    if is_chosen("axes.prop_cycle"):
        colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", _COLOURS)
    used_colours, used_markers, variants = Counter[int](), Counter[int](), Counter[str]()
    styles = {}
    for name in sorted(specs, key=lambda name: _precedence(specs[name])):
        title = specs[name].partition(":")[0]
        if title in POLICIES:
            place = _PLACES.get(title, zlib.crc32(title.encode())) % len(_COLOURS)
            colour = _shade(colours[place % len(colours)], variants[title])
        else:
            place = _least_used(used_colours, len(colours), 0)
            colour = colours[place]
        marker = _least_used(used_markers, len(_MARKERS), place)
        styles[name] = {
            "color": colour,
            "marker": _MARKERS[marker],
            "linestyle": _DASHES[(marker + used_markers[marker]) % len(_DASHES)],
            # A second policy of one colour has hollow markers.
            "markerfacecolor": "white" if used_colours[place % len(colours)] % 2 else colour,
        }
        used_colours[place % len(colours)] += 1
        used_markers[marker] += 1
        variants[title] += 1
    return styles


def _precedence(spec: str) -> tuple[Any, ...]:
    title = spec.partition(":")[0]
    return title not in POLICIES, spec != title, _PLACES.get(title, len(_SHARING)), spec


def _shade(colour: Any, variant: int) -> Any:
    """The colour itself, then darker, then lighter, and so on in turn."""
    rgb = np.array(to_rgb(colour))
    return [colour, to_hex(tuple(0.5 * rgb)), to_hex(tuple(0.4 + 0.6 * rgb))][variant % 3]


def _least_used(uses: Counter[int], count: int, wanted: int) -> int:
    """The least used of `count` places: `wanted` on a tie, or else the first."""
    return min([wanted % count, *range(count)], key=lambda place: uses[place])
