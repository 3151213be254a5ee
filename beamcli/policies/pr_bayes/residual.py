"""A Gaussian process for what a hypothesis gets wrong: the link's level and a smooth residual."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, scalars
from beamcli.kernels.vector import add_scaled

# So wide that the link's level is as good as unknown.
_LEVEL_VARIANCE = 1000.0**2
_CORRELATION_WIDTHS = 0.8
# Rounding against the level's variance must not leave a negative one.
_LEAST_VARIANCE = 1e-8


class Residual(NamedTuple):
    """A Kalman filter over the beams, in a form that serves every hypothesis at once.

    A Gaussian process's estimate is linear in its data, with weights that depend only on which
    beams were read. `influence[b, a]` is the weight of the readings of beam b in the estimate at
    beam a, and `smoothed_dbm` is the estimate from the readings themselves. So for any gains G,
    the estimate from reading - G is

        smoothed_dbm[a] - sum over the beams b that were read of influence[b, a] G[b].

    covariance: (beams, beams), of the prior, in dB^2.
    variances: (beams,), of the estimate, in dB^2.
    kalman_gains: (beams,), how far the last reading moved the estimate per dB of surprise.
    """

    covariance: np.ndarray
    variances: np.ndarray
    smoothed_dbm: np.ndarray
    influence: np.ndarray
    kalman_gains: np.ndarray
    reading_order: np.ndarray
    now: Scalars

    @staticmethod
    def new(separation: np.ndarray, deviation_db: float) -> "Residual":
        """Beams d widths apart correlate by about exp(-d^2 / (2 * 0.8^2)).

        Taken as the overlap of two bumps, that is a valid covariance for any layout of beams.
        """
        bumps = np.exp(-np.minimum((separation / _CORRELATION_WIDTHS) ** 2, 50))
        bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
        beams = len(bumps)
        return Residual(
            covariance=_LEVEL_VARIANCE + deviation_db**2 * (bumps @ bumps.T),
            variances=np.zeros(beams),
            smoothed_dbm=np.zeros(beams),
            influence=np.zeros((beams, beams)),
            kalman_gains=np.zeros(beams),
            reading_order=np.zeros(beams, np.int64),
            now=scalars(beams_read=0),
        )

    def reset(self) -> None:
        for beam in range(len(self.variances)):
            self.variances[beam] = self.covariance[beam, beam]
            self.smoothed_dbm[beam] = 0
        self.now.beams_read = 0

    def beams_read(self) -> np.ndarray:
        """Each beam once. Only their rows of `influence` mean anything."""
        return self.reading_order[: self.now.beams_read]

    def add(self, beam: int, reading_dbm: float, noise_variance: float) -> None:
        gains, is_new = self.kalman_gains, True
        precision = 1 / (self.variances[beam] + noise_variance)
        gains[:] = 0
        add_scaled(gains, precision, self.covariance[beam])
        for read in self.beams_read():
            add_scaled(gains, -precision * self.covariance[beam, read], self.influence[read])
        for read in self.beams_read():
            add_scaled(self.influence[read], -self.influence[read, beam], gains)
            is_new &= read != beam
        if is_new:
            self.influence[beam][:] = 0
            self.reading_order[self.now.beams_read] = beam
            self.now.beams_read += 1
        add_scaled(self.influence[beam], 1.0, gains)
        add_scaled(self.smoothed_dbm, reading_dbm - self.smoothed_dbm[beam], gains)
        for other in range(len(gains)):
            variance = self.variances[other] - gains[other] * gains[other] / precision
            self.variances[other] = max(variance, _LEAST_VARIANCE)
