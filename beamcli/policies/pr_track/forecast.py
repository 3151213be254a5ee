"""The path's grid of directions at each end of the link, and what it forecasts for every arm.

With samples (j_k, x_k) of the direction and the level, arm a pays x_k + G[j_k, a] in dB. The mean
and the deviation of that over k are the path's forecast. For pairs, G adds both ends' gains.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import aligned, constant
from beamcli.policies.contract import Problem
from beamcli.policies.inference.gain_table import GainTable
from beamcli.policies.pr_track.constants import Constants
from beamcli.policies.pr_track.gaussian_process import MEAN, VARIANCE
from beamcli.radio.codebook import Codebook, directions_at

# The gain of a beam that only pads a row, which no optimism can make up for.
_PADDING_DB = -1e5
# Added to a forecast's variance, in dB^2, so that a settled filter does not dither.
_LEAST_VARIANCE = np.float32(0.5)


class PathForecast(NamedTuple):
    """station_db: (station directions, width), with each direction's best beam at 0 dB.
    station_by_beam_db: (station beams, station directions), the same with no padding.
    user_db: (user directions, user beams). Without pairs that is a single 0.
    sums: (2, width), room for the sums of the samples' rewards and of their squares.
    """

    station_db: np.ndarray
    station_by_beam_db: np.ndarray
    user_db: np.ndarray
    sums: np.ndarray

    @staticmethod
    def new(station_db: np.ndarray, user_db: np.ndarray, depth_db: float) -> "PathForecast":
        """From each end's (zeniths, angles, beams). The forecast sees no null past `depth_db`."""
        station_db, user_db = (end.reshape(-1, end.shape[2]) for end in (station_db, user_db))
        # A padded loop has no scalar remainder.
        padding = -station_db.shape[1] % (16 if user_db.size > 1 else 64)
        padded_db = np.pad(
            station_db.clip(-depth_db), ((0, 0), (0, padding)), constant_values=_PADDING_DB
        )
        sums = aligned(np.zeros((2, padded_db.shape[1])))
        return PathForecast(constant(padded_db), constant(station_db.T), constant(user_db), sums)

    def gains(self, gains_db: np.ndarray, beam: int, user_beam: int) -> None:
        """Fill `gains_db` with G[:, arm], the station's direction running fastest."""
        station_db = self.station_by_beam_db[beam]
        for arrival in range(len(self.user_db)):
            part_db, user_db = (
                gains_db[arrival * len(station_db) :],
                self.user_db[arrival, user_beam],
            )
            for j in range(len(station_db)):
                part_db[j] = station_db[j] + user_db

    @bulky_kernel
    def fill_index(
        self,
        scores: np.ndarray,
        samples: np.ndarray,
        process: np.ndarray,
        optimism: np.float32,
        dither: np.float32,
        trust: np.float32,
    ) -> None:
        """Fill `scores` with pr-track's index. `process` is `FadingGaussianProcess.arms`."""
        station_db, sums, squares = self.station_db, self.sums[0], self.sums[1]
        share = np.float32(1 / len(samples))
        for user_beam in range(self.user_db.shape[1]):
            for beam in range(len(sums)):
                sums[beam] = squares[beam] = 0
            for k in range(len(samples)):
                samples[k].offset_db = (
                    samples[k].level_db + self.user_db[samples[k].user, user_beam]
                )
            # Four samples to a pass, since a short loop costs mostly its start.
            for block in range(len(samples) >> 2):
                a, b = samples[4 * block], samples[4 * block + 1]
                c, d = samples[4 * block + 2], samples[4 * block + 3]
                offsets_db = a.offset_db, b.offset_db, c.offset_db, d.offset_db
                rows = a.station, b.station, c.station, d.station
                for beam in range(len(sums)):
                    p = station_db[rows[0], beam] + offsets_db[0]
                    q = station_db[rows[1], beam] + offsets_db[1]
                    r = station_db[rows[2], beam] + offsets_db[2]
                    s = station_db[rows[3], beam] + offsets_db[3]
                    sums[beam] += (p + q) + (r + s)
                    squares[beam] += (p * p + q * q) + (r * r + s * s)
            first = user_beam * len(sums)
            row, means_dbm, variances = (
                scores[first:],
                process[MEAN, first:],
                process[VARIANCE, first:],
            )
            for beam in range(len(sums)):
                mean_db = share * sums[beam]
                deviation_db = np.sqrt(
                    abs(share * squares[beam] - mean_db * mean_db) + _LEAST_VARIANCE
                )
                bound_dbm = means_dbm[beam] + optimism * np.sqrt(abs(variances[beam]))
                row[beam] = bound_dbm + trust * (mean_db + dither * deviation_db)


def end_gains_db(problem: Problem, constants: Constants) -> tuple[np.ndarray, np.ndarray]:
    """G at the station and at the user, each (zeniths, angles, beams)."""
    station, user = problem.codebook, problem.user_codebook
    assert station is not None
    grid = _even_cosines(station, 3) if station.array.planar else _line_grid(station, constants)
    user_db = _gains_db(user, _even_cosines(user, 4), constants) if user else np.zeros((1, 1, 1))
    return _gains_db(station, grid, constants), user_db


def _line_grid(codebook: Codebook, constants: Constants) -> np.ndarray:
    """Directions (1, angles, 2) for a line of antennas, or for measured patterns."""
    fine = codebook.direction_grid()
    angles = np.arccos(fine[:, 0])
    if not codebook.coherent:
        # Past the sector in which some beam stands out, measured patterns show only their noise.
        gains = codebook.gains(fine)
        clear = np.flatnonzero(gains.max(axis=1) > 2 * np.median(gains, axis=1))
        angles = angles[clear[0] : clear[-1] + 1] if len(clear) > 1 else angles
    cells = constants.cells_per_angle / np.maximum(np.sin(angles) ** 2, constants.narrowest_cell)
    count = 16 * math.ceil(cells.sum() / 16)
    even = (np.arange(count) + 0.5) * cells.sum() / count
    angles_deg = np.degrees(np.interp(even, np.cumsum(cells) - cells / 2, angles))
    return directions_at(angles_deg, np.array([90.0]))[None]


def _even_cosines(codebook: Codebook, per_width: int) -> np.ndarray:
    """Directions (zeniths, angles, 2), `per_width` to a beam width on each axis of the array."""
    array = codebook.array
    counts = [
        max(1, round(2 * per_width * array.spacing_wavelengths * elements)) if elements > 1 else 1
        for elements in array.shape
    ]
    cosines = [(2 * np.arange(count) + 1) / count - 1 for count in counts]
    return np.stack(np.meshgrid(*cosines), axis=-1)


def _gains_db(codebook: Codebook, grid: np.ndarray, constants: Constants) -> np.ndarray:
    """(zeniths, angles, beams), less the outer zeniths that no beam serves within 10 dB."""
    table = GainTable.of(codebook, grid.reshape(-1, 2))
    served = np.flatnonzero(table.coverage.reshape(grid.shape[:2]).max(axis=1) >= 0.1)
    # Other paths fill a path's nulls up to about here: lower, the lower the array's side lobes.
    doublings = max(math.log2(codebook.array.elements / 16), 0)
    null_db = max(constants.null_db - 5 * doublings - 10 * codebook.array.planar, -50)
    return table.relative_db(null_db).reshape(*grid.shape[:2], -1)[served[0] : served[-1] + 1]
