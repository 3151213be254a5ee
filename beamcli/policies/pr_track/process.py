"""A Gaussian process over the beams' rewards, at a cost per reading that never grows.

The prior covariance is written as F^T F, with `features` F of (rank, beams). A reading is then a
Kalman update of rank-many weights, whose prior covariance is the identity.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from beamcli.kernels.state import aligned
from beamcli.kernels.vector import add_scaled


class GaussianProcess(NamedTuple):
    """`means_db` and `variances` are the posterior of each beam's reward, (beams,).

    `covariance` is that of the weights, (rank, rank).
    """

    noise_variance: float
    features: np.ndarray
    prior_variances: np.ndarray
    covariance: np.ndarray
    weight_gains: np.ndarray
    beam_gains: np.ndarray
    means_db: np.ndarray
    variances: np.ndarray

    @staticmethod
    def new(features: np.ndarray, noise_variance: float, dtype: DTypeLike) -> "GaussianProcess":
        rank, beams = features.shape
        beam_gains, means_db, variances = (aligned(np.zeros(beams), dtype) for _ in range(3))
        return GaussianProcess(
            noise_variance,
            aligned(features, dtype),
            aligned((features**2).sum(axis=0), dtype),
            aligned(np.eye(rank), dtype),
            aligned(np.zeros(rank), dtype),
            beam_gains,
            means_db,
            variances,
        )

    def reset(self) -> None:
        self.means_db.fill(0)
        self.covariance.fill(0)
        for weight in range(len(self.covariance)):
            self.covariance[weight, weight] = 1
        for beam in range(len(self.variances)):
            self.variances[beam] = self.prior_variances[beam]

    def add(self, beam: int, reading_db: float | np.float32) -> None:
        rank, weight_gains, beam_gains = len(self.features), self.weight_gains, self.beam_gains
        weight_gains.fill(0)
        beam_gains.fill(0)
        for weight in range(rank):
            add_scaled(weight_gains, self.features[weight, beam], self.covariance[weight])
        for weight in range(rank):
            add_scaled(beam_gains, weight_gains[weight], self.features[weight])
        precision = beam_gains.dtype.type(1 / (beam_gains[beam] + self.noise_variance))
        for weight in range(rank):
            add_scaled(self.covariance[weight], -precision * weight_gains[weight], weight_gains)
        step = precision * (reading_db - self.means_db[beam])
        for other in range(len(beam_gains)):
            self.means_db[other] += step * beam_gains[other]
            self.variances[other] -= precision * beam_gains[other] * beam_gains[other]
