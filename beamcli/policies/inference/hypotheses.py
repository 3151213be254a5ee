"""The tables that `estimator` fits: G[j, a] is the gain in dB of beam a under hypothesis j.

`ends` holds the station's codebook and, for beam pairs, the user's.
"""

import math
from collections.abc import Sequence

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.policies.inference.gain_table import arm_power
from beamcli.radio.channel import REWARD_DEPTH_DB
from beamcli.radio.codebook import Codebook, directions_at

_SEVERAL_PATH_HYPOTHESES = 24_576
_MOST_VALUES = 2**24
_WEAKEST_PATH_DB = 15.0
_BATCH = 2**11


def known_beams(problem: Problem) -> tuple[np.ndarray | None, Codebook | None]:
    """Return the training set's sweeps (links, beams) and the codebook of the probing beams.

    Either is None if it is unknown. Probing beams are included only if Set B holds some, and their
    columns then follow those of the data beams.
    """
    sweeps_dbm, probes_dbm = problem.prior_dbm, problem.prior_probes_dbm
    if max(problem.set_b, default=0) < problem.arms:
        return sweeps_dbm, None
    if probes_dbm is None and problem.probing_codebook is None:
        raise BeamcliError(
            "This policy must know the probing beams of Set B. Prepare the cache with their "
            "--weights or --patterns, or give a prior= that has them."
        )
    sweeps_dbm = None if probes_dbm is None else np.hstack([sweeps_dbm, probes_dbm])
    return sweeps_dbm, problem.probing_codebook


def paper_table(codebook: Codebook) -> np.ndarray:
    """Return G (180, beams) for one path at each of the paper's angles from 0 to 360 degrees."""
    return _decibels(codebook.gains(directions_at(np.linspace(0, 360, 180), np.array([90.0]))))


def fine_table(*ends: Codebook, paths: int = 1, probes: Codebook | None = None) -> np.ndarray:
    """Return G with a row for a single path in each direction of a grid.

    If `paths` is over 1, rows for random channels of that many paths follow. Their paths lie on the
    same grid, and all but the first have a random phase and are 0 to 15 dB weaker. For beam pairs,
    the grid combines every direction of departure with every direction of arrival. The columns of
    `probes` follow those of the data beams.
    """
    grids = [ends[0].direction_grid()] if len(ends) == 1 else _pair_grids(ends)
    gains = [end.gains(grid) for end, grid in zip(ends, grids, strict=True)]
    if probes:
        gains[0] = np.hstack([gains[0], probes.gains(grids[0])])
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
        parts.append(_decibels(arm_power(ends, amplitudes, directions, probes)))
    return np.concatenate(parts)


def prior_table(sweeps_dbm: np.ndarray) -> np.ndarray:
    """Return G with a row for each sweep of a training set, scaled so that its best beam is 0 dB.

    An extra first row holds the mean of those rows in linear power. A policy recommends from the
    first row until its readings tell the hypotheses apart.
    """
    gains_db = sweeps_dbm - sweeps_dbm.max(axis=1, keepdims=True)
    return np.vstack([10 * np.log10(np.mean(10 ** (gains_db / 10), axis=0)), gains_db])


def _pair_grids(ends: Sequence[Codebook]) -> list[np.ndarray]:
    """A grid of directions at each end of a beam pair.

    A linear array gets 8 directions per antenna, and a panel 4 x 4. Both grids are thinned until
    the table, which has a row for each pair of directions, fits in memory.
    """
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
    """Convert a table of powers to dB in place, since it may take hundreds of megabytes."""
    # Deep nulls tell directions apart, so they stay as deep as those of a true RSRP.
    np.maximum(power, power.max() * 10 ** (-REWARD_DEPTH_DB / 10), out=power)
    return np.multiply(np.log10(power, out=power), 10, out=power)
