"""A time-varying Gaussian process over the arms' rewards, in weight space.

It knows nothing of paths, so it can hold several peaks at once. Arms d beam widths apart have the
prior covariance deviation^2 exp(-d^2 / (2 length^2)) + level_deviation^2, written as F^T F with a
few features F. A reading y of arm a, with noise variance R, is then a Kalman update of the
covariance C of the features' weights, at a cost that never grows:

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

MEAN, VARIANCE, PRIOR_VARIANCE, GAIN = range(4)

_LONGEST_WIDTHS = 1.8
# Features weaker than this share of the mean variance are dropped.
_WEAKEST_FEATURE = 0.3
# A loop over fewer values than this gets no vector instructions.
_ROW = 32


class FadingGaussianProcess(NamedTuple):
    """An arm's place is user beam * width + station beam, with the station's beams padded to width.

    features: F, (rank, places), with zero rows up to a multiple of 4.
    covariance: (rank + 1, padded rank). That is C, and then a row for g.
    arms: (4, places). Each arm's MEAN in dBm, VARIANCE and PRIOR_VARIANCE; and its last GAIN k.
    """

    features: np.ndarray
    covariance: np.ndarray
    arms: np.ndarray

    @staticmethod
    def new(problem: Problem, width: int, constants: Constants) -> "FadingGaussianProcess":
        length = min(constants.length_widths * length_factor(problem), _LONGEST_WIDTHS)
        station, user = end_features(problem, length)
        station = np.pad(station, ((0, 0), (0, width - station.shape[1])))
        strengths = np.outer((station**2).sum(axis=1), (user**2).sum(axis=1))
        bumps = [
            constants.deviation_db * np.kron(user[second], station[first])
            for first, second in np.argwhere(strengths > _WEAKEST_FEATURE)
        ]
        features = np.array(
            [np.full(width * problem.user_beams, constants.level_deviation_db), *bumps]
        )
        features = np.pad(features, ((0, -len(features) % 4), (0, 0)))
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
        """Learn a value that is true with the chance `belief`, then fade towards `prior_dbm`.

        A `fading` of 1 forgets everything.
        """
        features, covariance, arms = self
        weight_gains, arm_gains = covariance[len(features)], arms[GAIN]
        _combine_rows(weight_gains, features[:, place], covariance)
        _combine_rows(arm_gains, weight_gains[: len(features)], features)
        keeping = np.float32(1) - fading
        precision = keeping * belief / (arm_gains[place] + noise_variance)
        for row in range(len(features)):
            factor = precision * weight_gains[row]
            for column in range(len(weight_gains)):
                covariance[row, column] = (
                    keeping * covariance[row, column] - factor * weight_gains[column]
                )
            covariance[row, row] += fading
        step, offset_dbm = precision * (value_dbm - arms[MEAN, place]), fading * prior_dbm
        for arm in range(len(arm_gains)):
            gain, renewed = arm_gains[arm], fading * arms[PRIOR_VARIANCE, arm]
            arms[MEAN, arm] = keeping * arms[MEAN, arm] + offset_dbm + step * gain
            arms[VARIANCE, arm] = keeping * arms[VARIANCE, arm] + renewed - precision * gain * gain

    def reset(self, mean_dbm: np.float32) -> None:
        self.covariance.ravel()[:] = np.float32(0)
        for row in range(len(self.features)):
            self.covariance[row, row] = 1
        for arm in range(self.arms.shape[1]):
            self.arms[MEAN, arm], self.arms[VARIANCE, arm] = (
                mean_dbm,
                self.arms[PRIOR_VARIANCE, arm],
            )


@kernel
def _combine_rows(target: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> None:
    """target = factors @ rows, four rows to a pass, since a short loop costs mostly its start."""
    target[:] = np.float32(0)
    for block in range(len(factors) >> 2):
        i = 4 * block
        a, b, c, d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(len(target)):
            target[j] += (a * rows[i, j] + b * rows[i + 1, j]) + (
                c * rows[i + 2, j] + d * rows[i + 3, j]
            )
