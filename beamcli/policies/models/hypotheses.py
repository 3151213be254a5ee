"""Tables of hypotheses for the estimator: G[j, a], the gain in dB of beam a under hypothesis j."""

import numpy as np

from beamcli.radio.channel import REWARD_DEPTH_DB
from beamcli.radio.codebook import Codebook, directions_at

_SEVERAL_PATH_HYPOTHESES = 24_576
_MOST_VALUES = 2**24
_WEAKEST_PATH_DB = 15.0
_BATCH = 2**11


def paper_table(codebook: Codebook) -> np.ndarray:
    """One path at each of the paper's 180 angles from 0 to 360 degrees."""
    directions = directions_at(np.linspace(0, 360, 180), np.array([90.0]))
    return _decibels(abs(codebook.responses(directions)) ** 2)


def fine_table(codebook: Codebook, paths: int = 1) -> np.ndarray:
    """One path in each direction of the codebook's grid, then a fixed sample of sums of `paths`.

    Such a sum has its first path on that grid, and the others anywhere on it, at any phase, from
    0 to 15 dB weaker.
    """
    directions = codebook.direction_grid()
    parts = [_decibels(abs(codebook.responses(directions)) ** 2)]
    random = np.random.default_rng(0)
    sampled = min(_SEVERAL_PATH_HYPOTHESES, _MOST_VALUES // codebook.beams) if paths > 1 else 0
    for start in range(0, sampled, _BATCH):
        chosen = random.integers(len(directions), size=(_BATCH, paths))
        chosen[:, 0] = np.arange(start, start + _BATCH) % len(directions)
        amplitudes = 10 ** (-random.uniform(0, _WEAKEST_PATH_DB, chosen.shape) / 20)
        amplitudes = amplitudes * np.exp(2j * np.pi * random.random(chosen.shape))
        amplitudes[:, 0] = 1
        parts.append(_decibels(codebook.power(amplitudes, directions[chosen])))
    return np.concatenate(parts)


def prior_table(prior_dbm: np.ndarray) -> np.ndarray:
    """Other links' rewards, each with its best beam at 0 dB."""
    return prior_dbm - prior_dbm.max(axis=1, keepdims=True)


def _decibels(power: np.ndarray) -> np.ndarray:
    # Nulls stay as deep as a reward's: a floor at -30 dB nearly doubles pr-greedy's regret.
    floor = power.max() * 10 ** (-REWARD_DEPTH_DB / 10)
    return (10 * np.log10(np.maximum(power, floor))).astype(np.float32)
