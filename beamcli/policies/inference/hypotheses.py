"""The tables that `estimator` fits: G[j, a] is the gain in dB of arm a under hypothesis j.

`ends` holds the station's codebook and, if the arms are beam pairs, the user's.
"""

import math
from collections.abc import Sequence

import numpy as np

from beamcli.policies.inference.gain_table import arm_power
from beamcli.radio.channel import REWARD_DEPTH_DB
from beamcli.radio.codebook import Codebook, directions_at

_SEVERAL_PATH_HYPOTHESES = 24_576
_MOST_VALUES = 2**24
_WEAKEST_PATH_DB = 15.0
_BATCH = 2**11


def paper_table(codebook: Codebook) -> np.ndarray:
    """One path at each of the paper's 180 angles from 0 to 360 degrees."""
    return _decibels(codebook.gains(directions_at(np.linspace(0, 360, 180), np.array([90.0]))))


def fine_table(*ends: Codebook, paths: int = 1) -> np.ndarray:
    """One path in each direction of a grid, then a fixed sample of sums of `paths`.

    Such a sum has its first path on that grid, and the others anywhere on it, at any phase, from
    0 to 15 dB weaker. For pairs, the grid joins every departure to every arrival.
    """
    grids = [ends[0].direction_grid()] if len(ends) == 1 else _pair_grids(ends)
    gains = [end.gains(grid) for end, grid in zip(ends, grids, strict=True)]
    table = _decibels(gains[0] if len(ends) == 1 else np.kron(*gains))
    if paths == 1:
        return table
    parts, (count, arms), random = [table], table.shape, np.random.default_rng(0)
    for start in range(0, min(_SEVERAL_PATH_HYPOTHESES, _MOST_VALUES // arms), _BATCH):
        chosen = random.integers(count, size=(_BATCH, paths))
        chosen[:, 0] = np.arange(start, start + _BATCH) % count
        amplitudes = 10 ** (-random.uniform(0, _WEAKEST_PATH_DB, chosen.shape) / 20)
        amplitudes = amplitudes * np.exp(2j * np.pi * random.random(chosen.shape))
        amplitudes[:, 0] = 1
        places = np.unravel_index(chosen, [len(grid) for grid in grids])
        directions = [grid[place] for grid, place in zip(grids, places, strict=True)]
        parts.append(_decibels(arm_power(ends, amplitudes, directions)))
    return np.concatenate(parts)


def prior_table(prior_dbm: np.ndarray) -> np.ndarray:
    """Other links' rewards, each with its best beam at 0 dB."""
    return prior_dbm - prior_dbm.max(axis=1, keepdims=True)


def _pair_grids(ends: Sequence[Codebook]) -> list[np.ndarray]:
    """8 directions per antenna of a line, or 4 x 4 of a panel; fewer if the table would be huge."""
    arms, density = math.prod(end.beams for end in ends), 0.5
    while True:
        grids = [
            end.direction_grid(
                density * (1 if end.array.planar else min(1, end.array.elements / 16))
            )
            for end in ends
        ]
        if math.prod(map(len, grids)) * arms <= 2 * _MOST_VALUES:
            return grids
        density *= 0.9


def _decibels(power: np.ndarray) -> np.ndarray:
    """In place, as a table may take hundreds of megabytes."""
    # Deep nulls tell directions apart, so they stay as deep as a reward's.
    np.maximum(power, power.max() * 10 ** (-REWARD_DEPTH_DB / 10), out=power)
    return np.multiply(np.log10(power, out=power), 10, out=power)
