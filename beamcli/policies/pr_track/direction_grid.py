"""One end of the link: a grid of directions for the path, and what each beam gains from them."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import largest
from beamcli.limits import MAX_TABLE_VALUES, check_limit
from beamcli.radio.codebook import Codebook

# Directions less likely than this share of the likeliest are left out of a forecast.
LEAST_SHARE = 0.035


class DirectionGrid(NamedTuple):
    """`means_db` and `variances` forecast each beam from `weights` and `weighted_db`.

    gains_db: (directions, beams), each direction's best beam at 0 dB. `beam_gains_db` is its
        transpose.
    row: how many directions share a zenith.
    weights: (directions,), the chance of each.
    weighted_db: that chance times the path's mean level there.
    """

    gains_db: np.ndarray
    beam_gains_db: np.ndarray
    row: int
    weights: np.ndarray
    weighted_db: np.ndarray
    means_db: np.ndarray
    variances: np.ndarray

    @staticmethod
    def new(gains_db: np.ndarray) -> "DirectionGrid":
        """From (zeniths, angles, beams)."""
        table_db = gains_db.reshape(-1, gains_db.shape[2])
        work = (aligned(np.zeros(size)) for size in table_db.shape for _ in range(2))
        return DirectionGrid(constant(table_db), constant(table_db.T), gains_db.shape[1], *work)

    @staticmethod
    def of_station(codebook: Codebook, paired: bool) -> "DirectionGrid":
        """Where the filter has a second axis, the grid is coarser."""
        if codebook.array.planar:
            return DirectionGrid.new(_gains_db(codebook, _even_cosines(codebook, 3)))
        grid = codebook.direction_grid(0.25 if paired else 0.5)
        return DirectionGrid.new(_gains_db(codebook, grid[None]))

    @staticmethod
    def of_user(codebook: Codebook | None) -> "DirectionGrid":
        """Without a codebook: one beam, which hears one direction."""
        if codebook is None:
            return DirectionGrid.new(np.zeros((1, 1, 1)))
        return DirectionGrid.new(_gains_db(codebook, _even_cosines(codebook, 4)))

    def forecast(self, level_db: np.float32, reference_dbm: np.float32) -> None:
        """Each beam's mean and variance of level + gain. `level_db` is the mean level."""
        weights, means_db, variances = self.weights, self.means_db, self.variances
        least, kept = LEAST_SHARE * largest(weights), np.float32(0)
        means_db.fill(0)
        variances.fill(0)
        for j in range(len(weights)):
            if weights[j] > least:
                weight, gains_db = weights[j], self.gains_db[j]
                excess_db = self.weighted_db[j] / weight - level_db
                kept += weight
                for beam in range(len(means_db)):
                    reward_db = excess_db + gains_db[beam]
                    means_db[beam] += weight * reward_db
                    variances[beam] += weight * reward_db * reward_db
        scale = np.float32(1) / kept
        for beam in range(len(means_db)):
            mean_db = means_db[beam] * scale
            variances[beam] = max(variances[beam] * scale - mean_db * mean_db, np.float32(0))
            means_db[beam] = reference_dbm + level_db + mean_db


def _even_cosines(codebook: Codebook, per_width: int) -> np.ndarray:
    """Directions (zeniths, angles, 2), `per_width` to a beam width on each axis of the array."""
    array = codebook.array
    counts = [
        max(1, round(2 * per_width * array.spacing_wavelengths * elements)) if elements > 1 else 1
        for elements in array.shape
    ]
    size = math.prod(counts) * max(codebook.beams, array.elements)
    check_limit("Values in a policy's table of directions by beams", size, MAX_TABLE_VALUES)
    cosines = [(2 * np.arange(count) + 1) / count - 1 for count in counts]
    return np.stack(np.meshgrid(*cosines), axis=-1)


def _gains_db(codebook: Codebook, grid: np.ndarray) -> np.ndarray:
    """(zeniths, angles, beams), less the outer zeniths that no beam serves within 10 dB."""
    gains = codebook.gains(grid.reshape(-1, 2)).reshape(*grid.shape[:2], -1)
    served = np.flatnonzero(gains.max(axis=(1, 2)) >= gains.max() / 10)
    gains = gains[served[0] : served[-1] + 1] + np.finfo(np.float32).tiny
    # Other paths fill a path's nulls up to about here: lower, the lower the array's side lobes.
    doublings = max(math.log2(codebook.array.elements / 16), 0)
    null_db = max(-30 - 5 * doublings - 10 * codebook.array.planar, -50)
    return 10 * np.log10(gains / gains.max(axis=2, keepdims=True) + 10 ** (null_db / 10))
