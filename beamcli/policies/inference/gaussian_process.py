"""Gaussian-process regression of the beams' RSRP, at a cost that grows with the beams read.

With C the prior covariance, S the beams read and N the noise variances of their mean readings,
the posterior covariance is C - C[:, S] P C[S, :], where P = (C[S, S] + N)^-1. A reading changes P
by a matrix of rank one (Rasmussen and Williams 2006, "Gaussian Processes for Machine Learning").
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled

# Added to the prior's diagonal, so that it is still a covariance when rounded to float32.
_JITTER = 1e-2


class GaussianProcess(NamedTuple):
    """The posterior of each beam's true RSRP, in the notation of this module.

    prior: C, (beams, beams), in dB^2.
    read: S, in the order of their first readings. `places` is each beam's index in it, or -1.
    precisions: 1 / N.
    inverse: P.
    means_db, variances: (beams,), the posterior.
    covariances: the posterior covariance of the beam being read with every beam. It is the sum
        of C's rows S, each times its entry of `weights`.
    """

    prior: np.ndarray
    read: np.ndarray
    places: np.ndarray
    precisions: np.ndarray
    inverse: np.ndarray
    weights: np.ndarray
    covariances: np.ndarray
    means_db: np.ndarray
    variances: np.ndarray
    state: Scalars

    @staticmethod
    def new(prior: np.ndarray, most_readings: int) -> "GaussianProcess":
        beams = len(prior)
        room = min(beams, most_readings)
        np.fill_diagonal(prior, prior.diagonal() + _JITTER)
        covariances, means_db, variances = (aligned(np.zeros(beams)) for _ in range(3))
        return GaussianProcess(
            constant(prior),
            np.zeros(room, np.int64),
            np.full(beams, -1),
            np.zeros(room),
            np.zeros((room, room)),
            np.zeros(room),
            covariances,
            means_db,
            variances,
            scalars(count=0, last_beam=-1, left=0.0),
        )

    def reset(self, mean_db: float) -> None:
        self.means_db.fill(mean_db)
        self.restart()

    def restart(self) -> None:
        """Forget which beams were read, and take the present means as the prior means."""
        self.state.count, self.state.last_beam = 0, -1
        self.places.fill(-1)
        for beam in range(len(self.variances)):
            self.variances[beam] = self.prior[beam, beam]

    def add(self, beam: int, reading_db: float, noise_variance: float) -> None:
        if self.places[beam] < 0 and self.state.count == len(self.read):
            self.restart()  # More readings have come than there is room for.
        self.find_covariances(beam)
        weights, covariances = self.weights[: self.state.count], self.covariances
        precision = 1 / (covariances[beam] + noise_variance)
        for place in range(len(weights)):
            add_scaled(self.inverse[place, : len(weights)], precision * weights[place], weights)
        self.precisions[self.places[beam]] += 1 / noise_variance
        step = np.float32(precision * (reading_db - self.means_db[beam]))
        for other in range(len(covariances)):
            self.means_db[other] += step * covariances[other]
            self.variances[other] -= np.float32(precision) * covariances[other] * covariances[other]
        self.state.last_beam, self.state.left = beam, precision * noise_variance

    def find_covariances(self, beam: int) -> None:
        """Fill `covariances` with the posterior covariance of `beam` with every beam."""
        if self.places[beam] < 0:
            self.enter(beam)
        else:
            row, precision = self.inverse[self.places[beam]], self.precisions[self.places[beam]]
            for place in range(self.state.count):
                self.weights[place] = row[place] / precision
        if beam == self.state.last_beam:
            # A reading only scales its own beam's covariances.
            for other in range(len(self.covariances)):
                self.covariances[other] *= np.float32(self.state.left)
            return
        self.covariances.fill(0)
        for place in range(self.state.count):
            add_scaled(self.covariances, self.weights[place], self.prior[self.read[place]])

    def enter(self, beam: int) -> None:
        """Add a beam to the set of beams that have been read, at its first reading.

        `weights` becomes the coefficients that predict this beam from the others, negated, and 1.
        """
        count = self.state.count
        weights = self.weights[:count]
        weights.fill(0)
        for place in range(count):
            add_scaled(weights, -self.prior[beam, self.read[place]], self.inverse[place])
        for place in range(count + 1):
            self.inverse[place, count] = self.inverse[count, place] = 0
        self.read[count], self.places[beam] = beam, count
        self.weights[count], self.precisions[count] = 1, 0
        self.state.count += 1
