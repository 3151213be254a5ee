"""What the path filter forecasts for every beam, and the index that joins it with the process.

Each sample k of the filter has a direction j_k and a level x_k, and gives beam a the power
x_k + g(G[j_k, a]) in dB. The forecast is the mean and the deviation of that power over k. The
function g(G) = -c ln(1 - G / c) keeps small losses as they are and compresses those over c, so that
one sample's deep null does not outweigh the others. For pairs, the user's G is added to it.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import aligned, constant
from beamcli.policies.pr_track.constants import Constants
from beamcli.policies.pr_track.gaussian_process import MEAN, VARIANCE
from beamcli.policies.pr_track.grid import DirectionGrid


class PathForecast(NamedTuple):
    """The tables of gains from which the path filter's samples forecast every beam's RSRP.

    compressed_db: (station directions, padded beams), g(G) at the station.
    station_db: (station beams, station directions), G at the station.
    user_db: (user directions, user beams), G at the user. Without pairs it is a single 0.
    misfit_variance: is added to the forecast's variance.
    lowest_db: the lower limit of the forecast in an index. The filter models a single path, so it
        cannot rule out that another path reaches a distant beam.
    sums: (2, padded beams), working space for the sums of the powers and of their squares.
    """

    compressed_db: np.ndarray
    station_db: np.ndarray
    user_db: np.ndarray
    misfit_variance: np.float32
    lowest_db: np.float32
    sums: np.ndarray

    @staticmethod
    def new(grid: DirectionGrid, constants: Constants) -> "PathForecast":
        station_db, user_db = (
            gains_db.reshape(-1, gains_db.shape[2]) for gains_db in (grid.station_db, grid.user_db)
        )
        knee_db = constants.compression_db
        compressed_db = -knee_db * np.log1p(abs(station_db) / knee_db)
        # Padding lets the loops over beams run in whole vectors.
        padding = -station_db.shape[1] % (16 if user_db.size > 1 else 64)
        padded_db = np.pad(compressed_db, ((0, 0), (0, padding)))
        return PathForecast(
            constant(padded_db),
            constant(station_db.T),
            constant(user_db),
            np.float32(constants.misfit_db**2),
            np.float32(-constants.deviation_db),
            aligned(np.zeros((2, padded_db.shape[1]))),
        )

    def fill_gains(self, gains_db: np.ndarray, beam: int, user_beam: int) -> None:
        """Fill `gains_db` with the gain G of this pair of beams in every direction of the filter.

        The gains are written twice: for the hypotheses of staying, and then for those of a jump.
        """
        station_db, half = self.station_db[beam], len(gains_db) >> 1
        for arrival in range(len(self.user_db)):
            start, user_db = arrival * len(station_db), self.user_db[arrival, user_beam]
            first_db, second_db = gains_db[start:], gains_db[half + start :]
            for j in range(len(station_db)):
                first_db[j] = second_db[j] = station_db[j] + user_db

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
        """Fill `scores` with each beam's index, the upper bound by which pr-track chooses.

        `samples` comes from `PathFilter.sample`, and `process` is `FadingGaussianProcess.arms`.
        """
        table_db, sums, squares = self.compressed_db, self.sums[0], self.sums[1]
        share = np.float32(1 / len(samples))
        for user_beam in range(self.user_db.shape[1]):
            for beam in range(len(sums)):
                sums[beam] = squares[beam] = 0
            for k in range(len(samples)):
                sample = samples[k]
                sample.offset_db = sample.level_db + self.user_db[sample.user, user_beam]
            # Each pass adds four samples, since starting a short loop costs more than running it.
            for block in range(len(samples) >> 2):
                a, b = samples[4 * block], samples[4 * block + 1]
                c, d = samples[4 * block + 2], samples[4 * block + 3]
                offsets_db = a.offset_db, b.offset_db, c.offset_db, d.offset_db
                rows = a.station, b.station, c.station, d.station
                for beam in range(len(sums)):
                    p = table_db[rows[0], beam] + offsets_db[0]
                    q = table_db[rows[1], beam] + offsets_db[1]
                    r = table_db[rows[2], beam] + offsets_db[2]
                    s = table_db[rows[3], beam] + offsets_db[3]
                    sums[beam] += (p + q) + (r + s)
                    squares[beam] += (p * p + q * q) + (r * r + s * s)
            first = user_beam * len(sums)
            row, means_dbm = scores[first:], process[MEAN, first:]
            variances = process[VARIANCE, first:]
            for beam in range(len(sums)):
                mean_db = share * sums[beam]
                variance = abs(share * squares[beam] - mean_db * mean_db) + self.misfit_variance
                bound_dbm = means_dbm[beam] + optimism * np.sqrt(abs(variances[beam]))
                path_db = max(mean_db + dither * np.sqrt(variance), self.lowest_db)
                row[beam] = bound_dbm + trust * path_db
            row[len(self.station_db) : len(sums)] = -np.inf  # The padding is never chosen.
