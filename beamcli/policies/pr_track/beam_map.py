"""A belief about every arm's reward, which fades back to its prior as time passes.

It knows nothing of paths, so it can hold several peaks at once. It is a Gaussian process that keeps
only means and variances: two arms d beam widths apart are taken to covary by the lesser of their
variances times exp(-d^2 / (2 length^2)). So a reading costs one pass over the arms.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import largest

LENGTH_WIDTHS = 1.35
FIRST_DEVIATION_DB = 12.0
# An arm long unread is expected this far under the best, give or take this deviation.
DEPTH_DB = 5.8
DEVIATION_DB = 5.3


class BeamMap(NamedTuple):
    correlations: np.ndarray
    means_dbm: np.ndarray
    variances: np.ndarray

    @staticmethod
    def new(separation: np.ndarray) -> "BeamMap":
        # Stopping at 5 lengths keeps products of correlations normal float32 numbers.
        lengths = np.minimum(separation, 5 * LENGTH_WIDTHS, dtype=np.float32) / LENGTH_WIDTHS
        means_dbm, variances = (aligned(np.zeros(len(separation))) for _ in range(2))
        return BeamMap(constant(np.exp(-(lengths**2) / 2)), means_dbm, variances)

    def reset(self, mean_dbm: float) -> None:
        self.means_dbm.fill(mean_dbm)
        self.variances.fill(FIRST_DEVIATION_DB**2)

    def add(self, arm: int, value_dbm: float, noise_variance: float, weight: float) -> None:
        """A Kalman update, scaled by the chance `weight` that the value is to be believed."""
        means_dbm, variances, correlations = self.means_dbm, self.variances, self.correlations[arm]
        own_variance = variances[arm]
        precision = np.float32(weight / (own_variance + noise_variance))
        step = np.float32(precision * (value_dbm - means_dbm[arm]))
        for other in range(len(means_dbm)):
            covariance = correlations[other] * min(own_variance, variances[other])
            means_dbm[other] += step * covariance
            variances[other] -= precision * covariance * covariance

    def fade(self, share: np.float32, reading_dbm: float) -> None:
        """Move `share` of the way to the prior. Bounds alone must not sink the map for ever."""
        means_dbm, variances = self.means_dbm, self.variances
        usual_dbm = np.float32(max(largest(means_dbm), reading_dbm - DEPTH_DB) - DEPTH_DB)
        for arm in range(len(means_dbm)):
            means_dbm[arm] += share * (usual_dbm - means_dbm[arm])
            variances[arm] += share * (np.float32(DEVIATION_DB**2) - variances[arm])
