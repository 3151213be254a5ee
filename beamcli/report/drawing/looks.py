"""Each policy's colour, marker and dashes. The last two tell policies apart in greyscale."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib

from beamcli.policies.registry import POLICIES
from beamcli.report.drawing.style import is_chosen

Looks = Mapping[str, dict[str, Any]]

# The colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
_COLOURS = (
    *("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#332288"),
    *("#999933", "#44AA99", "#AA4499", "#117733", "#CC6677", "#664400", "#777777", "#EE3377"),
)
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*", "p", "d", "h", "x", "+", "1")
# Dots are left to the yardsticks.
_DASHES = ("-", (0, (4, 1.5)), (0, (4, 1, 1, 1)), (0, (7, 1.5)))

# The built-in policies of each colour. Those of one colour seldom meet in a figure.
_SHARING = (
    ("pr-bayes",),
    ("pr-greedy", "pr-probe", "strongest"),
    ("gp-ucb", "myopic"),
    ("pr-etc", "hiepm", "linucb"),
    ("ucb", "two-tier", "fml"),
    ("two-stage", "subset", "brew"),
    ("lse", "neural", "sliding-ucb"),
    ("pr-track", "pr-site", "hba"),
    ("bisection", "binary-search", "point", "exp3"),
    ("ub3", "auer"),
    ("imed-mb", "fingerprint", "survey-ucb"),
    ("osub", "one-end-at-a-time", "batch-ucb"),
    ("compressive",),
    ("sweep",),
    ("random",),
    ("mamba", "uba"),
)
_PLACES = {title: place for place, titles in enumerate(_SHARING) for title in titles}


def looks_of(titles: Mapping[str, str]) -> Looks:
    """Plot keywords for each name, given the title of the policy that bears it.

    A built-in policy has one colour in every report, whatever its settings and its name. A
    user's policy takes the colour that is least used. So does every marker, if its own is taken.
    """
    colours: Sequence[Any] = _COLOURS
    if is_chosen("axes.prop_cycle"):
        colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", _COLOURS)
    used_colours: Counter[int] = Counter()
    used_markers: Counter[int] = Counter()
    looks = {}
    for name in sorted(titles, key=lambda name: _precedence(name, titles[name])):
        title = titles[name]
        if title in POLICIES:
            place = _PLACES.get(title, zlib.crc32(title.encode()))
            colour = place % len(colours)
        else:
            place = colour = _least_used(used_colours, len(colours), 0)
        marker = _least_used(used_markers, len(_MARKERS), place)
        looks[name] = {
            "color": colours[colour],
            "marker": _MARKERS[marker],
            "linestyle": _DASHES[(marker + used_markers[marker]) % len(_DASHES)],
            # A second policy of one colour has hollow markers.
            "markerfacecolor": "white" if used_colours[colour] % 2 else colours[colour],
        }
        used_colours[colour] += 1
        used_markers[marker] += 1
    return looks


def _precedence(name: str, title: str) -> tuple[Any, ...]:
    return title not in POLICIES, ":" in name, _PLACES.get(title, len(_SHARING)), len(name), name


def _least_used(uses: Counter[int], count: int, wanted: int) -> int:
    """The least used of `count` places: `wanted` on a tie, or else the first."""
    return min([wanted % count, *range(count)], key=lambda place: uses[place])
