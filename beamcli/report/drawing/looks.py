"""Each policy's colour, marker and dashes. The last two tell policies apart in greyscale."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex, to_rgb

from beamcli.policies.registry import POLICIES
from beamcli.report.drawing.style import is_chosen

Looks = Mapping[str, dict[str, Any]]

# The colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
_COLOURS = (
    *("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#332288"),
    *("#999933", "#44AA99", "#AA4499", "#117733", "#CC6677", "#664400", "#777777", "#EE3377"),
)
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*", "p", "d", "h", "x", "+", "1")
# Dots are left to the reference_lines.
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


def looks_of(specs: Mapping[str, str]) -> Looks:
    """Plot keywords for each name, given the spec of the policy that bears it.

    A built-in policy has one colour in every report, whatever its name; its further variants
    have shades of that. A user's policy takes the colour that is least used. So does every
    marker, if its own is taken.
    """
    colours: Sequence[Any] = _COLOURS
    if is_chosen("axes.prop_cycle"):
        colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", _COLOURS)
    used_colours, used_markers, variants = Counter[int](), Counter[int](), Counter[str]()
    looks = {}
    for name in sorted(specs, key=lambda name: _precedence(specs[name])):
        title = specs[name].partition(":")[0]
        if title in POLICIES:
            place = _PLACES.get(title, zlib.crc32(title.encode())) % len(_COLOURS)
            colour = _shade(colours[place % len(colours)], variants[title])
        else:
            place = _least_used(used_colours, len(colours), 0)
            colour = colours[place]
        marker = _least_used(used_markers, len(_MARKERS), place)
        looks[name] = {
            "color": colour,
            "marker": _MARKERS[marker],
            "linestyle": _DASHES[(marker + used_markers[marker]) % len(_DASHES)],
            # A second policy of one colour has hollow markers.
            "markerfacecolor": "white" if used_colours[place % len(colours)] % 2 else colour,
        }
        used_colours[place % len(colours)] += 1
        used_markers[marker] += 1
        variants[title] += 1
    return looks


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
