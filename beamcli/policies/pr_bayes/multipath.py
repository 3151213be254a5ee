"""The hypotheses of pr-bayes: multipath channels, simulated or borrowed from other links."""

import numpy as np

from beamcli.radio.codebook import Codebook

_MOST_PATHS = 4
_LEAST_LOSS_DB = 1.5
_MEAN_FURTHER_LOSS_DB = 9.0
_CLUSTERED_SHARE = 0.5
_CLUSTER_DEVIATION_WIDTHS = 2.0
_MEAN_ELEVATION_DEG = 10.0
_COVERAGE_EXPONENT = 1.5
_BROADSIDE_EXPONENT = 0.2
_FLOORED_SHARE = 0.1
_FLOOR_DEPTHS_DB = (3.0, 35.0)
_NULL_DEPTH_DB = 50.0
_VARIED_SHARE = 0.25
_MOST_STRETCH = 2.0

_CHANNELS_PER_BATCH = 512


def simulated_gains_db(codebook: Codebook, count: int, random: np.random.Generator) -> np.ndarray:
    """Each beam's reading less the best beam's, for `count` channels: (count, beams).

    A channel has a main path and a few weaker ones at random phases. Some are read over a
    receiver's floor. Only the codebook's geometry goes in.
    """
    power = _power(codebook, _amplitudes(count, random), _directions(codebook, count, random))
    floored = random.random(count) < _FLOORED_SHARE
    depths_db = np.where(floored, random.uniform(*_FLOOR_DEPTHS_DB, count), _NULL_DEPTH_DB)
    power += power.max(axis=1, keepdims=True) * 10 ** (-depths_db[:, None] / 10)
    return 10 * np.log10(power / power.max(axis=1, keepdims=True), dtype=np.float32)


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
    rewards_dbm = prior_dbm[rows, (np.arange(beams) + shifts) % beams]
    return stretches * (rewards_dbm - rewards_dbm.max(axis=1, keepdims=True))


def _amplitudes(count: int, random: np.random.Generator) -> np.ndarray:
    """Complex (count, paths): the main path first, and zeros for the paths that are absent."""
    shape = count, _MOST_PATHS
    losses_db = _LEAST_LOSS_DB + random.exponential(_MEAN_FURTHER_LOSS_DB, shape)
    losses_db[:, 0] = 0
    present = np.arange(_MOST_PATHS) <= random.integers(_MOST_PATHS, size=(count, 1))
    return present * 10 ** (-losses_db / 20) * np.exp(2j * np.pi * random.random(shape))


def _directions(codebook: Codebook, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, paths, 2). A weaker path leaves near the main one, or else at any azimuth."""
    shape = count, _MOST_PATHS
    main = _main_directions(codebook, count, random)[:, None]
    deviations = _CLUSTER_DEVIATION_WIDTHS * np.median(codebook.widths, axis=0)
    nearby = main + deviations * random.normal(size=(*shape, 2))
    anywhere = _near_horizon(codebook, random.uniform(0, 360, shape), random)
    directions = np.where(random.random((*shape, 1)) < _CLUSTERED_SHARE, nearby, anywhere)
    directions[:, :1] = main
    return directions


def _main_directions(codebook: Codebook, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, 2), drawn at even quantiles so that no direction is left out by chance.

    Users are served where the beams reach. Directions near the array's axis are thinned, because
    they all look alike.
    """
    quantiles = (np.arange(count) + 0.5) / count
    candidates = _near_horizon(codebook, 360 * quantiles, random)
    coverage = _power(codebook, np.ones((count, 1)), candidates[:, None]).max(axis=1)
    broadside = np.maximum(1 - candidates[:, 0] ** 2, 1e-6)
    shares = np.cumsum(coverage**_COVERAGE_EXPONENT * broadside**_BROADSIDE_EXPONENT)
    return candidates[np.searchsorted(shares, quantiles * shares[-1])]


def _near_horizon(
    codebook: Codebook, azimuths_deg: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Directions (..., 2) as the array sees them. Only a planar array can tell elevations apart."""
    scale_deg = _MEAN_ELEVATION_DEG if codebook.array.planar else 0.0
    return codebook.array.view(azimuths_deg, random.laplace(90, scale_deg, azimuths_deg.shape))[0]


def _power(codebook: Codebook, amplitudes: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """`Codebook.power` in batches, which bounds the memory that a large array takes."""
    batches = np.array_split(np.arange(len(amplitudes)), 1 + len(amplitudes) // _CHANNELS_PER_BATCH)
    return np.concatenate([codebook.power(amplitudes[rows], directions[rows]) for rows in batches])
