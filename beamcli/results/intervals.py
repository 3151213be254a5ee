"""95% confidence intervals for a mean over links.

Neighbouring links are alike, so links are grouped into blocks, and only the blocks are taken to
be independent. The interval is Student's, with a jackknife estimate of the variance over blocks.
docs/guides/figures.md gives the formulas and the simulated coverage.

>>> blocks = make_blocks({"pass_index": np.array([0, 0, 1, 1, 2, 2])})
>>> paired_difference([3, 3, 4, 4, 5, 5], [1, 1, 1, 1, 1, 1], blocks).mean
3.0
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

TARGET_BLOCKS = 25
FEW_BLOCKS = 10

_Z_SQUARED = 1.96**2
_MOST_BLOCKS = 1000
_POINTS_FOR_SIZING = 20_000


class Estimate(NamedTuple):
    """A mean and its 95% interval. The bounds are None if there are too few blocks for one."""

    mean: float
    low: float | None
    high: float | None

    @staticmethod
    def of(numbers: np.ndarray) -> "Estimate":
        """Convert an array of (mean, low, high), in which NaN stands for no bound."""
        mean, low, high = numbers.tolist()
        return Estimate(mean, None, None) if np.isnan(low) else Estimate(mean, low, high)


class Blocks(NamedTuple):
    """A grouping of links. `numbers` is each link's block, from 0 to `total` - 1.

    `kind` says in words what the blocks are, such as "passes".
    """

    numbers: np.ndarray
    total: int
    kind: str

    @property
    def note(self) -> str:
        if self.total == 1:
            return "There are no intervals, because all the data is from one pass or one place."
        note = f"Brackets hold 95% intervals, from the spread between {self.total} {self.kind}."
        if self.total < FEW_BLOCKS:
            note += " With so few, only a large difference can be told from chance."
        return note

    @staticmethod
    def joined(parts: Sequence["Blocks"]) -> "Blocks":
        """Number the blocks of several sites together, with the sites' links in that order."""
        starts = np.cumsum([0, *(part.total for part in parts)])
        numbers = [part.numbers + start for part, start in zip(parts, starts, strict=False)]
        kinds = list(dict.fromkeys(part.kind for part in parts))
        kind = kinds[0] if len(kinds) == 1 else f"blocks ({', '.join(kinds)})"
        return Blocks(np.concatenate(numbers), int(starts[-1]), kind)


def make_blocks(links: Mapping[str, np.ndarray]) -> Blocks:
    """Group links into blocks: by measured pass, else by map square, else by consecutive rows."""
    if "pass_index" in links:
        _, cells = np.unique(links["pass_index"], return_inverse=True)
        merged = cells.max() // _MOST_BLOCKS + 1
        cells, kind = cells // merged, "passes" if merged == 1 else f"groups of {merged} passes"
    elif "position_m" in links and np.isfinite(links["position_m"]).all():
        places_m = np.array(links["position_m"][:, :2], order="F")  # NumPy is faster by columns.
        places_m -= places_m.min(axis=0)
        side_m = _square_side_m(places_m)
        cells, kind = _squares(places_m, side_m), f"map squares of {side_m:g} m"
    else:
        count = len(links["user"])
        cells, kind = np.arange(count) * TARGET_BLOCKS // count, "stretches of consecutive links"
    occupied_so_far = np.cumsum(np.bincount(cells) > 0)
    return Blocks(occupied_so_far[cells] - 1, int(occupied_so_far[-1]), kind)


def _squares(places_m: np.ndarray, side_m: float) -> np.ndarray:
    columns, rows = np.floor(places_m / side_m).astype(np.int64).T
    return columns * (rows.max() + 1) + rows


def _square_side_m(places_m: np.ndarray) -> float:
    """Find the side of a grid's squares, to two digits, such that about 25 squares hold users."""
    sample_m = places_m[:: 1 + len(places_m) // _POINTS_FOR_SIZING]
    extent_m = max(float(places_m.max()), 1.0)
    sides_m = [float(f"{side_m:.2g}") for side_m in extent_m / np.geomspace(2, 100, 60)]

    def miss(side_m: float) -> int:
        return abs(int(np.count_nonzero(np.bincount(_squares(sample_m, side_m)))) - TARGET_BLOCKS)

    return min(sides_m, key=miss)


def paired_difference(first: ArrayLike, second: ArrayLike, blocks: Blocks) -> Estimate:
    """Estimate the mean of `first` - `second`, which hold two policies' scores for each link."""
    sums = np.bincount(blocks.numbers, np.subtract(first, second), blocks.total)
    return estimate(sums, np.bincount(blocks.numbers, minlength=blocks.total))


def estimate(
    sums: np.ndarray,
    counts: np.ndarray,
    limits: tuple[float, float] = (-np.inf, np.inf),
    trials: float = np.inf,
    histories: tuple[np.ndarray, np.ndarray] | None = None,
) -> Estimate:
    """Estimate one mean from each block's sum and count. `intervals` explains the arguments."""
    return Estimate.of(intervals(sums, counts, limits, trials, histories))


def intervals(
    sums: np.ndarray,
    counts: np.ndarray,
    limits: tuple[ArrayLike, ArrayLike] = (-np.inf, np.inf),
    trials: ArrayLike = np.inf,
    histories: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """Return means with 95% bounds, stacked as (mean, low, high). One block gives NaN bounds.

    sums: (..., blocks), the scores summed over each block's links.
    counts: (blocks,), the number of links in each block.
    limits: the lowest and the highest score possible. Scores near one limit are skewed away from
        it, so the half-width h on the far side becomes h (1 + min(1, h / distance to the limit)).
    trials: for a share of n yes-or-no trials, n. The half-width is then at least the binomial one.
        The sample may also have missed a rare outcome altogether, so z^2 / (n + z^2) of the
        distance to each limit is added in quadrature, as in Wilson's interval.
    histories: (sums, counts) by station and repeat, if stations learn from their users. The shapes
        are (..., stations, repeats) and (stations, repeats). The half-width from the spread between
        repeats is added in quadrature.
    """
    sums, counts = sums[..., counts > 0], counts[counts > 0]
    mean = sums.sum(axis=-1) / counts.sum()
    half_width = _jackknife_half_width(sums, counts)
    if histories:
        half_width = np.hypot(half_width, _history_half_width(*histories))
    room_below, room_above = mean - limits[0], limits[1] - mean
    # A few blocks may agree by chance, but a share is never surer than its trials allow.
    binomial = np.where(np.equal(limits[0], 0), abs(mean * (1 - mean)) / trials, 0)
    half_width = np.maximum(half_width, np.sqrt(_Z_SQUARED * binomial))
    unseen = _Z_SQUARED / (np.asarray(trials) + _Z_SQUARED)

    def reach(room_ahead: np.ndarray, room_behind: np.ndarray) -> np.ndarray:
        skew = half_width / np.maximum(room_behind, np.maximum(half_width, 1e-300))
        rare = unseen * np.where(unseen > 0, room_ahead, 0)
        return np.minimum(np.hypot(half_width * (1 + skew), rare), np.maximum(room_ahead, 0))

    low, high = mean - reach(room_below, room_above), mean + reach(room_above, room_below)
    return np.array([mean, low, high])


def _jackknife_half_width(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the jackknife half-width t sqrt((B - 1) / B sum_b (m_b - m)^2) over B blocks.

    m is the overall mean, and m_b the mean without block b, which has n_b links. t is the 97.5%
    point of Student's t with (sum n_b)^2 / sum n_b^2 - 1 degrees of freedom.
    """
    blocks, links = len(counts), counts.sum()
    if blocks < 2:
        return np.full(sums.shape[:-1], np.nan)
    total = sums.sum(axis=-1, keepdims=True)
    shifts = (total - sums) / (links - counts) - total / links
    variance = (blocks - 1) / blocks * (shifts**2).sum(axis=-1)
    return _student_quantile(max(1.0, links**2 / (counts**2).sum() - 1)) * np.sqrt(variance)


def _history_half_width(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give the half-width that comes from the spread between the repeats of each station.

    Within a repeat, all of a station's users depend on what it happened to learn, and blocks on the
    map cannot show that variation. With one repeat, the spread between stations is used instead.
    """
    repeats = counts.shape[1]
    if repeats == 1:
        return _jackknife_half_width(sums[..., 0], counts[:, 0])
    variance = repeats * sums.var(axis=-1, ddof=1).sum(axis=-1) / counts.sum() ** 2
    # Satterthwaite's degrees of freedom, if every station's mean is equally variable.
    weights = counts.sum(axis=1) ** 2
    freedom = (repeats - 1) * weights.sum() ** 2 / (weights**2).sum()
    return _student_quantile(freedom) * np.sqrt(variance)


@lru_cache(maxsize=256)
def _student_quantile(freedom: float) -> float:
    """Give the 97.5% point of Student's t.

    Importing SciPy for it takes 0.13 s, which would add a sixth to a `run` of stored results.
    With t = sqrt(freedom) tan(a), the angle a has a density proportional to cos(a)^(freedom - 1).
    """
    angles = np.linspace(0, min(np.pi / 2, 8 / np.sqrt(freedom)), 8001)
    density = np.cos(angles) ** (freedom - 1)
    areas = np.cumsum(density) - (density + density[0]) / 2
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95 * areas[-1], areas, angles)))
