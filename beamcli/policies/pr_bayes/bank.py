"""How well each hypothesis has predicted the readings, and the level at which it does so."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import LARGEST_KEY, bits_of, fast_log
from beamcli.policies.pr_bayes.evidence import Evidence, moment_match

_LEAST_TOLERANCE = 18.0
_TOLERANCE_PER_MISFIT = 0.55
_MOST_READINGS_TOLERATED = 40


class HypothesisBank(NamedTuple):
    """Each hypothesis is a Kalman filter over the link's level. Arrays are (hypotheses,).

    A hypothesis expects the reward `shapes_dbm + lean * level` of the beam that was read, give or
    take a variance. `lean` and that variance are the same for all.

    priors: weights before any reading. They are all 1 unless the owner sets them.
    levels_dbm, level_variances: the belief about the best beam's reward.
    misfits: -2 log of the chance of the readings, less a constant. `state.least` is the smallest.

    `state.alike` holds while all level variances are equal, and `state.misfit` is the least misfit
    that `state.values` plain readings have left.
    """

    priors: np.ndarray
    levels_dbm: np.ndarray
    level_variances: np.ndarray
    deviances: np.ndarray
    shapes_dbm: np.ndarray
    state: Scalars

    @staticmethod
    def new(count: int) -> "HypothesisBank":
        return HypothesisBank(
            priors=aligned(np.ones(count)),
            levels_dbm=aligned(np.zeros(count)),
            level_variances=aligned(np.zeros(count)),
            deviances=aligned(np.zeros(count)),
            shapes_dbm=aligned(np.zeros(count)),
            state=scalars(alike=True, least=np.float32(0), deviance=0.0, values=0),
        )

    def reset(self) -> None:
        self.deviances.fill(0)
        self.state.alike, self.state.least, self.state.deviance, self.state.values = (
            True,
            0.0,
            0.0,
            0,
        )

    def tolerance(self) -> np.float32:
        """t, where a misfit q over the least weighs prior * (1 + q / t)^-8.

        This is a Student t in place of the Gaussian exp(-q / 2). When even the best hypothesis
        fits badly, as it does if the noise is worse than assumed, the weights flatten.
        """
        share = _MOST_READINGS_TOLERATED / max(self.state.values, _MOST_READINGS_TOLERATED)
        return np.float32(_LEAST_TOLERANCE + _TOLERANCE_PER_MISFIT * share * self.state.deviance)

    def test_value(self, value_dbm: np.float32, lean: np.float32, variance: np.float32) -> None:
        """Take in a Gaussian reading, whose noise is part of `variance`."""
        state, deviances, level_variances = self.state, self.deviances, self.level_variances
        if not state.alike:
            # A hypothesis pays for being vague.
            scale, one = lean * lean / variance, np.float32(1)
            for index in range(len(deviances)):
                deviances[index] += fast_log(one + scale * level_variances[index])
        least, least_bits = state.least, LARGEST_KEY
        for index in range(len(deviances)):
            shared = lean * level_variances[index]
            precision = np.float32(1) / (variance + lean * shared)
            surprise_db = value_dbm - self.shapes_dbm[index] - lean * self.levels_dbm[index]
            pull = precision * surprise_db
            deviance = deviances[index] - least + pull * surprise_db
            self.levels_dbm[index] += shared * pull
            level_variances[index] *= variance * precision
            deviances[index], least_bits = deviance, min(least_bits, bits_of(deviance))
        state.least = np.int32(least_bits).view(np.float32)
        state.deviance, state.values = state.deviance + state.least, state.values + 1

    def test_evidence(self, evidence: Evidence, lean: np.float32, variance: np.float32) -> None:
        """Take in a bound or a weak reading. Each level's belief keeps its mean and variance."""
        least, least_bits, zero = self.state.least, LARGEST_KEY, np.float32(0)
        for index in range(len(self.deviances)):
            shared = lean * self.level_variances[index]
            expected_dbm = self.shapes_dbm[index] + lean * self.levels_dbm[index]
            verdict = moment_match(evidence, expected_dbm, variance + lean * shared)
            self.levels_dbm[index] += shared * verdict.slope
            self.level_variances[index] -= shared * shared * max(verdict.curvature, zero)
            deviance = self.deviances[index] - least + abs(verdict.deviance)
            self.deviances[index], least_bits = deviance, min(least_bits, bits_of(deviance))
        self.state.alike, self.state.least = False, np.int32(least_bits).view(np.float32)
