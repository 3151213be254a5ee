"""The block bootstrap: 95% intervals that resample blocks of links, since neighbours are alike.

A block b has a sum s_b over its n_b links. Each resample draws as many blocks as there are, with
replacement, and gives sum(s_b) / sum(n_b). The interval is a pair of percentiles of those.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

TARGET_BLOCKS = 25
FEW_BLOCKS = 10
RESAMPLES = 2000

_Z_SQUARED = 1.96**2
_MOST_BLOCKS = 1000
_POINTS_FOR_SIZING = 20_000


class Estimate(NamedTuple):
    """A mean and its 95% interval. With a single block the bounds are None."""

    mean: float
    low: float | None
    high: float | None


class Blocks(NamedTuple):
    """`numbers` gives each link's block, from 0 to `total` - 1; `kind` says what a block is."""

    numbers: np.ndarray
    total: int
    kind: str

    @property
    def note(self) -> str:
        note = f"Intervals are 95% bootstrap intervals over {self.total} {self.kind}."
        few = f" That is under {FEW_BLOCKS} blocks, so treat them as rough."
        return note + few if self.total < FEW_BLOCKS else note

    @staticmethod
    def joined(parts: Sequence["Blocks"]) -> "Blocks":
        """The blocks of several sites, whose links follow one another."""
        starts = np.cumsum([0, *(part.total for part in parts)])
        numbers = [part.numbers + start for part, start in zip(parts, starts, strict=False)]
        kinds = " and ".join(dict.fromkeys(part.kind for part in parts))
        return Blocks(np.concatenate(numbers), int(starts[-1]), kinds)


def make_blocks(links: Mapping[str, np.ndarray]) -> Blocks:
    """Measured passes if there are any, else squares of the map, else stretches of the list."""
    if "pass_index" in links:
        _, cells = np.unique(links["pass_index"], return_inverse=True)
        merged = cells.max() // _MOST_BLOCKS + 1
        cells, kind = cells // merged, "passes" if merged == 1 else f"groups of {merged} passes"
    elif "position_m" in links and np.isfinite(links["position_m"]).all():
        places_m = links["position_m"][:, :2] - links["position_m"][:, :2].min(axis=0)
        side_m = _square_side_m(places_m)
        cells, kind = _squares(places_m, side_m), f"squares of {side_m:g} m"
    else:
        count = len(links["user"])
        cells, kind = np.arange(count) * TARGET_BLOCKS // count, "stretches of consecutive links"
    occupied, numbers = np.unique(cells, return_inverse=True)
    return Blocks(numbers, len(occupied), kind)


def _squares(places_m: np.ndarray, side_m: float) -> np.ndarray:
    columns, rows = (places_m // side_m).astype(np.int64).T
    return columns * (rows.max() + 1) + rows


def _square_side_m(places_m: np.ndarray) -> float:
    """The side, to two digits, that comes nearest to 25 occupied squares; the larger on a tie."""
    some_m = places_m[:: 1 + len(places_m) // _POINTS_FOR_SIZING]
    extent_m = max(float(places_m.max()), 1.0)
    sides_m = [float(f"{side_m:.2g}") for side_m in extent_m / np.geomspace(2, 100, 60)]

    def miss(side_m: float) -> int:
        return abs(int(np.count_nonzero(np.bincount(_squares(some_m, side_m)))) - TARGET_BLOCKS)

    return min(sides_m, key=miss)


def estimate(sums: np.ndarray, counts: np.ndarray) -> Estimate:
    """The ratio sum(sums) / sum(counts) of two per-block totals, with a percentile interval.

    Plain percentiles are too narrow with few or unequal blocks, so the level is widened as
    Student's t widens a normal interval (Hesterberg 2015), at the effective number of blocks.
    """
    sums, counts = sums[counts > 0], counts[counts > 0]
    mean = float(sums.sum() / counts.sum()) if len(counts) else 0.0
    if len(counts) < 2 or np.isnan(mean):
        return Estimate(mean, None, None)
    draws = _draws(len(counts))
    blocks = max(2.0, counts.sum() ** 2 / (counts**2).sum())
    tail = NormalDist().cdf(-np.sqrt(blocks / (blocks - 1)) * student_quantile(blocks - 1))
    low, high = np.quantile((draws @ sums) / (draws @ counts), [tail, 1 - tail])
    return Estimate(mean, float(low), float(high))


def widened(value: Estimate, sums: np.ndarray, counts: np.ndarray) -> Estimate:
    """`value`, with the doubt added that comes of a station learning from its users.

    A history is one station's one repeat. `sums` and `counts` are (stations, repeats). All users
    of a history share its luck, which resampling places cannot see. Histories are independent, so
    their spread about their station's mean gives a Student's t interval; with one repeat, the
    spread of the stations stands in for it. The two half-widths add as squares.
    """
    stations, repeats = sums.shape
    if value.low is None or value.high is None or sums.size == 1:
        return Estimate(value.mean, None, None)
    if repeats > 1:
        variances, freedom = repeats * sums.var(axis=1, ddof=1), repeats - 1
        weights = counts.sum(axis=1) ** 2
        # Satterthwaite's degrees of freedom, were every station's mean equally variable.
        freedom *= weights.sum() ** 2 / (weights**2).sum()
    else:
        variances = (sums - value.mean * counts) ** 2 * stations / (stations - 1)
        freedom = max(1.0, counts.sum() ** 2 / (counts**2).sum() - 1)
    half_width = student_quantile(freedom) * np.sqrt(variances.sum()) / counts.sum()
    return Estimate(
        value.mean,
        value.mean - float(np.hypot(value.mean - value.low, half_width)),
        value.mean + float(np.hypot(value.high - value.mean, half_width)),
    )


def of_share(value: Estimate, trials: float, lowest: float = 0.0) -> Estimate:
    """`value`, a share, with the doubt added that rare events may be absent from so few trials.

    A resample holds only what was seen, so no misses would give [0, 0]. Wilson's interval for
    none in n reaches z^2 / (n + z^2). That share of the way to each bound is added to that side's
    half-width, as squares. `lowest` is -1 for a difference of two shares.
    """
    if value.low is None or value.high is None:
        return value
    unseen = _Z_SQUARED / (trials + _Z_SQUARED)
    below = np.hypot(value.mean - value.low, unseen * (value.mean - lowest))
    above = np.hypot(value.high - value.mean, unseen * (1 - value.mean))
    return Estimate(
        value.mean, max(lowest, float(value.mean - below)), min(1.0, float(value.mean + above))
    )


@lru_cache(maxsize=256)
def student_quantile(freedom: float) -> float:
    """The 97.5% point of Student's t, which SciPy would take a tenth of a short run to import.

    With t = sqrt(freedom) tan(a), the density of the angle a is cos(a)^(freedom - 1).
    """
    angles = np.linspace(0, min(np.pi / 2, 8 / np.sqrt(freedom)), 8001)
    density = np.cos(angles) ** (freedom - 1)
    areas = np.cumsum(density) - (density + density[0]) / 2
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95 * areas[-1], areas, angles)))


@lru_cache(maxsize=4)
def _draws(blocks: int) -> np.ndarray:
    """(resamples, blocks): how often each resample takes each block."""
    chances = np.full(blocks, 1 / blocks)
    return np.random.default_rng(0).multinomial(blocks, chances, RESAMPLES).astype(float)
