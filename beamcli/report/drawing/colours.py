"""Each policy's colour, marker and dashes."""

import zlib
from collections import Counter
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex, to_rgb

from beamcli.policies.registry import POLICIES
from beamcli.report.drawing.style import is_chosen

# Keywords of Matplotlib's `plot`, by the name of a policy.
Styles = Mapping[str, dict[str, Any]]

# The colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
_COLOURS = (
    *("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#332288"),
    *("#999933", "#44AA99", "#AA4499", "#117733", "#CC6677", "#664400", "#777777", "#EE3377"),
)
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*", "p", "d", "h", "x", "+", "1")
# Dots are left to the reference lines.
_DASHES = ("-", (0, (4, 1.5)), (0, (4, 1, 1, 1)), (0, (7, 1.5)))

# The built-in policies that share each colour. They seldom appear in one figure.
_SHARING = (
    ("pr-bayes",),
    ("pr-greedy", "strongest"),
    ("gp-ucb", "myopic", "kalman"),
    ("pr-etc", "hiepm", "linucb", "extrapolate"),
    ("ucb", "two-tier", "fml", "hold"),
    ("two-stage", "subset", "brew"),
    ("lse", "neural", "sliding-ucb", "recurrent"),
    ("pr-track", "pr-site", "pr-probe", "hba"),
    ("bisection", "binary-search", "point", "exp3"),
    ("ub3", "auer", "active-sensing"),
    ("imed-mb", "fingerprint", "survey-ucb"),
    ("osub", "one-end-at-a-time", "batch-ucb", "tree-search"),
    ("compressive",),
    ("sweep",),
    ("random",),
    ("mamba", "uba", "predictions"),
)
_PLACES = {title: place for place, titles in enumerate(_SHARING) for title in titles}


def policy_styles(specs: Mapping[str, str]) -> Styles:
    """Choose a style for each name in `specs`, which gives the spec of the policy so named.

    A built-in policy has the same colour in every report, and its further variants have shades
    of that colour. A user's policy takes the least used colour. Markers and dashes tell policies
    apart in greyscale. If the user has set axes.prop_cycle, policies take its entries in turn.
    """
    used_colours, used_markers, variants = Counter[int](), Counter[int](), Counter[str]()
    users_cycle = cycle(matplotlib.rcParams["axes.prop_cycle"])
    styles = {}
    for name in sorted(specs, key=lambda name: (_precedence(specs[name]), name)):
        title = specs[name].partition(":")[0]
        if title in POLICIES:
            place = _PLACES.get(title, zlib.crc32(title.encode())) % len(_COLOURS)
            colour = _shade(_COLOURS[place], variants[title])
        else:
            place = _least_used(used_colours, 0)
            colour = _COLOURS[place]
        marker = _least_used(used_markers, place)
        styles[name] = {
            "color": colour,
            "marker": _MARKERS[marker],
            "linestyle": _DASHES[(marker + used_markers[marker]) % len(_DASHES)],
            # A second policy of one colour has hollow markers.
            "markerfacecolor": "white" if used_colours[place] % 2 else "auto",
        }
        if is_chosen("axes.prop_cycle"):
            styles[name] |= next(users_cycle)
        used_colours[place] += 1
        used_markers[marker] += 1
        variants[title] += 1
    return styles


def _precedence(spec: str) -> tuple[Any, ...]:
    title = spec.partition(":")[0]
    return title not in POLICIES, spec != title, _PLACES.get(title, len(_SHARING)), spec


def _shade(colour: str, variant: int) -> str:
    """Give the colour itself for variant 0, a darker one for 1, a lighter one for 2, and so on."""
    rgb = np.array(to_rgb(colour))
    return [colour, to_hex(tuple(0.5 * rgb)), to_hex(tuple(0.4 + 0.6 * rgb))][variant % 3]


def _least_used(uses: Counter[int], wanted: int) -> int:
    """Give the place of the least used colour or marker, and `wanted` on a tie."""
    return min([wanted, *range(len(_COLOURS))], key=lambda place: uses[place])
