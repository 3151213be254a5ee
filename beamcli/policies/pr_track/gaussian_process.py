"""A time-varying Gaussian process over the beams' true RSRP, in weight space.

The process knows nothing of paths, so it can hold several peaks at once. Two beams that are d
beam widths apart have the prior covariance deviation^2 exp(-d^2 / (2 l^2)) + jump_deviation^2,
where l is about 1. That covariance is written as F^T F, with a few features F. A reading y
of beam a, with the noise variance R, is then a Kalman update of the covariance C of the features'
weights, at a cost that does not grow with time:

    g = C F[:, a],    k = F^T g,    S = k[a] + R,
    means += k (y - means[a]) / S,    C -= g g^T / S.

As time passes the posterior fades to the prior, C <- (1 - f) C + f I, as in Bogunovic, Scarlett and
Cevher 2016, "Time-varying Gaussian process bandit optimization".
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import aligned, constant
from beamcli.policies.contract import Problem
from beamcli.policies.inference.correlations import end_features, length_factor
from beamcli.policies.pr_track.constants import Constants

# The rows of `FadingGaussianProcess.arms`.
MEAN, VARIANCE, PRIOR_VARIANCE, GAIN = range(4)

# A feature is dropped if it carries less than this share of one beam's variance.
_WEAKEST_FEATURE = 0.3
# A loop over fewer values than this gets no vector instructions.
_ROW = 32


class FadingGaussianProcess(NamedTuple):
    """The Gaussian process's features and its posterior.

    A beam's place is its column in the arrays, user beam * width + station beam. The width is the
    number of the station's beams after padding.

    features: F, (rank, places), with rows of zeros up to a multiple of 4.
    covariance: (rank + 1, padded rank). It holds C, and then a row for g.
    arms: (4, places), each beam's MEAN in dBm, VARIANCE, PRIOR_VARIANCE and last GAIN k.
    """

    features: np.ndarray
    covariance: np.ndarray
    arms: np.ndarray

    @staticmethod
    def new(problem: Problem, width: int, constants: Constants) -> "FadingGaussianProcess":
        # n times as many readings resolve a length n^(1/5) times as short (Silverman 1986).
        station, user = end_features(problem, length_factor(problem) / problem.burst**0.2)
        station = np.pad(station, ((0, 0), (0, width - station.shape[1])))
        strengths = np.outer((station**2).sum(axis=1), (user**2).sum(axis=1))
        rows = [np.full(width * problem.user_beams, constants.jump_deviation_db)]
        for first, second in np.argwhere(strengths > _WEAKEST_FEATURE):
            rows.append(constants.deviation_db * np.kron(user[second], station[first]))
        features = np.pad(rows, ((0, -len(rows) % 4), (0, 0)))
        rank, places = features.shape
        arms = aligned(np.zeros((4, places)))
        arms[PRIOR_VARIANCE] = (features**2).sum(axis=0)
        covariance = aligned(np.zeros((rank + 1, rank + -rank % _ROW)))
        return FadingGaussianProcess(constant(features), covariance, arms)

    def update(
        self,
        place: int,
        value_dbm: np.float32,
        noise_variance: np.float32,
        belief: np.float32,
        fading: np.float32,
        prior_dbm: np.float32,
    ) -> None:
        """Move the posterior towards the prior by the share `fading`, and then add a reading.

        `prior_dbm` is the prior mean. The reading `value_dbm` is of the beam at `place`, and has
        the weight `belief`, which is the chance that it is not a lost report.
        """
        features, covariance, arms = self
        weight_gains, arm_gains = covariance[len(features)], arms[GAIN]
        keeping, offset_dbm = np.float32(1) - fading, fading * prior_dbm
        _combine_rows(weight_gains, features[:, place], covariance)
        for row in range(len(features)):
            weight_gains[row] = keeping * weight_gains[row] + fading * features[row, place]
        _combine_rows(arm_gains, weight_gains[: len(features)], features)
        precision = belief / (arm_gains[place] + noise_variance)
        for row in range(len(features)):
            factor = precision * weight_gains[row]
            for column in range(len(weight_gains)):
                covariance[row, column] = (
                    keeping * covariance[row, column] - factor * weight_gains[column]
                )
            covariance[row, row] += fading
        step = precision * (value_dbm - keeping * arms[MEAN, place] - offset_dbm)
        for arm in range(len(arm_gains)):
            gain, renewed = arm_gains[arm], fading * arms[PRIOR_VARIANCE, arm]
            arms[MEAN, arm] = keeping * arms[MEAN, arm] + offset_dbm + step * gain
            arms[VARIANCE, arm] = keeping * arms[VARIANCE, arm] + renewed - precision * gain * gain

    def reset(self, mean_dbm: np.float32) -> None:
        self.covariance.ravel()[:] = np.float32(0)
        for row in range(len(self.features)):
            self.covariance[row, row] = 1
        for arm in range(self.arms.shape[1]):
            self.arms[MEAN, arm] = mean_dbm
            self.arms[VARIANCE, arm] = self.arms[PRIOR_VARIANCE, arm]


@kernel
def _combine_rows(target: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> None:
    """Set target = factors @ rows. Each pass adds four rows, to start fewer short loops."""
    target[:] = np.float32(0)
    for block in range(len(factors) >> 2):
        i = 4 * block
        a, b, c, d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(len(target)):
            target[j] += (a * rows[i, j] + b * rows[i + 1, j]) + (
                c * rows[i + 2, j] + d * rows[i + 3, j]
            )
