"""The hypotheses of pr-bayes: multipath channels, simulated or borrowed from other links."""

import math
from collections.abc import Sequence

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.policies.inference.hypotheses import arm_power
from beamcli.policies.inference.pairs import end_codebooks
from beamcli.radio.codebook import Codebook, batches

_MOST_PATHS = 4
_LEAST_LOSS_DB = 1.5
_MEAN_FURTHER_LOSS_DB = 10.0
_CLUSTERED_SHARE = 0.5
_CLUSTER_DEVIATION_WIDTHS = 2.0
_MEAN_ELEVATION_DEG = 8.0
_DOWNWARD_SHARE = 0.75
_STEEP_SHARE = 0.07
_COVERAGE_EXPONENT = 1.5
_UNSEEN_COVERAGE = 0.01
_BROADSIDE_EXPONENT = 0.15
_FLOORED_SHARE = 0.1
_FLOOR_DEPTHS_DB = (3.0, 35.0)
_NULLS_UNDER_MEDIAN_DB = 27.0
_VARIED_SHARE = 0.25
_MOST_STRETCH = 2.0
_DEEPEST_DB = 90.0

_HYPOTHESES_PER_ANTENNA = 256
_DEFAULT_HYPOTHESES = (4096, 16_384)
_MOST_DEFAULT_VALUES = 2**25


def table_of_gains_db(
    problem: Problem, count: int | None, random: np.random.Generator
) -> np.ndarray:
    """G for a problem, (count, arms). By default the count grows with the directions to tell."""
    ends = end_codebooks(problem)
    if count is None:
        fewest, most = _DEFAULT_HYPOTHESES
        wanted = _HYPOTHESES_PER_ANTENNA * math.prod(end.array.elements for end in ends)
        count = max(fewest, min(wanted, most, _MOST_DEFAULT_VALUES // problem.arms))
    if problem.prior_dbm is None:
        return simulated_gains_db(ends, count, random)
    return borrowed_gains_db(problem.prior_dbm, count, random)


def simulated_gains_db(
    ends: Sequence[Codebook], count: int, random: np.random.Generator
) -> np.ndarray:
    """Each arm's reading less the best arm's, for `count` channels: (count, arms).

    `ends` holds the station's codebook and, if the arms are pairs, the user's. A channel has a
    main path and a few weaker ones at random phases. Some are read over a receiver's floor. Only
    the codebooks' geometry goes in.
    """
    clustered = random.random((count, _MOST_PATHS, 1)) < _CLUSTERED_SHARE
    directions = [_directions(codebook, clustered, random) for codebook in ends]
    power = arm_power(ends, _amplitudes(count, random), directions)
    power /= power.max(axis=1, keepdims=True)
    nulls = np.median(power[:: 1 + count // 256]) * 10 ** (-_NULLS_UNDER_MEDIAN_DB / 10)
    floors = 10 ** (-random.uniform(*_FLOOR_DEPTHS_DB, (count, 1)) / 10)
    floors = np.where(
        random.random((count, 1)) < _FLOORED_SHARE, floors, max(nulls, 10 ** (-_DEEPEST_DB / 10))
    )
    power += floors
    power /= 1 + floors
    return np.multiply(np.log10(power, out=power), 10, out=power).clip(max=0, out=power)


def borrowed_gains_db(prior_dbm: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The same from other links' rewards (links, beams), sampled or repeated to make `count`.

    Those links may have missed some directions, or stood lower over the receiver's floor. So
    some rows are varied: rolled along the beams, and stretched in dB.
    """
    links, beams = prior_dbm.shape
    rows = np.resize(random.permutation(links), (count, 1))
    varied = random.random((count, 1)) < _VARIED_SHARE
    shifts = varied * random.integers(beams, size=(count, 1))
    stretches = np.where(varied, random.uniform(1, _MOST_STRETCH, (count, 1)), 1)
    gains_db = np.empty((count, beams), np.float32)
    for part in batches(count, beams):
        rewards_dbm = prior_dbm[rows[part], (np.arange(beams) + shifts[part]) % beams]
        gains_db[part] = stretches[part] * (rewards_dbm - rewards_dbm.max(axis=1, keepdims=True))
    return gains_db.clip(min=-_DEEPEST_DB, out=gains_db)


def _amplitudes(count: int, random: np.random.Generator) -> np.ndarray:
    """Complex (count, paths): the main path first, and zeros for the paths that are absent."""
    shape = count, _MOST_PATHS
    losses_db = _LEAST_LOSS_DB + random.exponential(_MEAN_FURTHER_LOSS_DB, shape)
    losses_db[:, 0] = 0
    present = np.arange(_MOST_PATHS) <= random.integers(_MOST_PATHS, size=(count, 1))
    return present * 10 ** (-losses_db / 20) * np.exp(2j * np.pi * random.random(shape))


def _directions(
    codebook: Codebook, clustered: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """(count, paths, 2). A weaker path lies near the main one if `clustered`, or else anywhere."""
    shape = clustered.shape[:2]
    main = random.permutation(_main_directions(codebook, shape[0], random))[:, None]
    deviations = _CLUSTER_DEVIATION_WIDTHS * np.median(codebook.widths, axis=0)
    nearby = main + deviations * random.normal(size=(*shape, 2))
    anywhere, _ = _near_horizon(codebook, random.uniform(0, 360, shape), random)
    directions = np.where(clustered, nearby, anywhere)
    directions[:, :1] = main
    return directions


def _main_directions(codebook: Codebook, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, 2), drawn at even quantiles so that no direction is left out by chance.

    Users are served where the beams reach. Directions near the array's axis are thinned, because
    they all look alike.
    """
    quantiles = (np.arange(count) + 0.5) / count
    bank, seen = _near_horizon(codebook, 360 * quantiles, random)
    order = np.argsort(bank[:, 0])
    bank, seen = bank[order], seen[order]
    coverage = np.where(seen, 1, _UNSEEN_COVERAGE) * codebook.gains(bank).max(axis=1)
    broadside = np.maximum(1 - bank[:, 0] ** 2, 1e-6)
    shares = np.cumsum(coverage**_COVERAGE_EXPONENT * broadside**_BROADSIDE_EXPONENT)
    return bank[np.searchsorted(shares, quantiles * shares[-1])]


def _near_horizon(
    codebook: Codebook, azimuths_deg: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Directions (..., 2) as the array sees them, and which are in its field of view.

    Most point a little down, as a station stands over its users. A few point anywhere.
    """
    shape = azimuths_deg.shape
    signs = np.where(random.random(shape) < _DOWNWARD_SHARE, 1, -1)
    shallow_deg = 90 + signs * random.exponential(_MEAN_ELEVATION_DEG, shape)
    any_deg = np.degrees(np.arccos(random.uniform(-1, 1, shape)))
    zeniths_deg = np.where(random.random(shape) < _STEEP_SHARE, any_deg, shallow_deg)
    return codebook.array.view(azimuths_deg, zeniths_deg)
