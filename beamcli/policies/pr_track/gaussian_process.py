"""A Gaussian process over all arms' rewards, which fades back to its prior as time passes.

It knows nothing of paths, so it can hold several peaks at once. The prior covariance of arms d
beam widths apart is deviation^2 exp(-d^2 / (2 length^2)) + level^2. It is written as F^T F, so that
a reading is a Kalman update of a few weights, at a cost that never grows.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import add_scaled, largest
from beamcli.policies.contract import Problem
from beamcli.policies.inference.correlations import end_features, length_factor

DEVIATION_DB = 5.3
LEVEL_DEVIATION_DB = 6.0
LENGTH_WIDTHS, LONGEST_WIDTHS = 1.0, 1.8
# An arm long unread is expected this far under the best.
DEPTH_DB = 6.0
# A reading this far over every mean shows the map to be stale, as after an outage.
STALE_DB = 30.0
# Features weaker than this share of the mean variance are dropped.
WEAKEST_FEATURE = 0.05
# A loop over fewer values than this gets no vector instructions.
_ROW = 32


class FadingGaussianProcess(NamedTuple):
    """`means_dbm` and `variances` are the posterior of each arm's reward, (arms,).

    features: F, (rank, arms).
    covariance: that of the weights, (rank, rank) padded with zeros. Their prior's is the identity.
    """

    features: np.ndarray
    prior_variances: np.ndarray
    covariance: np.ndarray
    weight_gains: np.ndarray
    arm_gains: np.ndarray
    means_dbm: np.ndarray
    variances: np.ndarray

    @staticmethod
    def new(problem: Problem) -> "FadingGaussianProcess":
        length = min(LENGTH_WIDTHS * length_factor(problem), LONGEST_WIDTHS)
        station, user = end_features(problem, length)
        strengths = np.outer((station**2).sum(axis=1), (user**2).sum(axis=1))
        bumps = [
            DEVIATION_DB * np.kron(station[first], user[second])
            for first, second in np.argwhere(strengths > WEAKEST_FEATURE)
        ]
        features = np.array([np.full(problem.arms, LEVEL_DEVIATION_DB), *bumps])
        rank, arms = features.shape
        padded = -(-rank // _ROW) * _ROW
        work = (aligned(np.zeros(shape)) for shape in ((rank, padded), padded, arms, arms, arms))
        return FadingGaussianProcess(constant(features), constant((features**2).sum(axis=0)), *work)

    def reset(self, mean_dbm: float) -> None:
        self.means_dbm.fill(mean_dbm)
        self.covariance.fill(0)
        for weight in range(len(self.covariance)):
            self.covariance[weight, weight] = 1
        for arm in range(len(self.variances)):
            self.variances[arm] = self.prior_variances[arm]

    def add(self, arm: int, value_dbm: float, noise_variance: float, belief: float) -> None:
        """A Kalman update, scaled by the chance `belief` that the value is true."""
        fresh_dbm = value_dbm - STALE_DB
        # The first test spares most readings the search for the largest.
        if fresh_dbm > self.means_dbm[arm] and fresh_dbm > largest(self.means_dbm):
            self.reset(value_dbm)
        rank, weight_gains, arm_gains = len(self.features), self.weight_gains, self.arm_gains
        weight_gains.fill(0)
        arm_gains.fill(0)
        for weight in range(rank):
            add_scaled(weight_gains, self.features[weight, arm], self.covariance[weight])
        for weight in range(rank):
            add_scaled(arm_gains, weight_gains[weight], self.features[weight])
        precision = np.float32(belief / (arm_gains[arm] + noise_variance))
        for weight in range(rank):
            add_scaled(self.covariance[weight], -precision * weight_gains[weight], weight_gains)
        step = np.float32(precision * (value_dbm - self.means_dbm[arm]))
        for other in range(len(arm_gains)):
            self.means_dbm[other] += step * arm_gains[other]
            self.variances[other] -= precision * arm_gains[other] * arm_gains[other]

    def fade(self, share: np.float32, reading_dbm: float) -> None:
        """Move `share` of the way to the prior. Bounds alone must not sink the map for ever."""
        entries, means_dbm, variances = self.covariance.ravel(), self.means_dbm, self.variances
        for entry in range(len(entries)):
            entries[entry] *= np.float32(1) - share
        for weight in range(len(self.covariance)):
            self.covariance[weight, weight] += share
        usual_dbm = np.float32(max(float(largest(means_dbm)), reading_dbm - DEPTH_DB) - DEPTH_DB)
        for arm in range(len(means_dbm)):
            means_dbm[arm] += share * (usual_dbm - means_dbm[arm])
            variances[arm] += share * (self.prior_variances[arm] - variances[arm])
