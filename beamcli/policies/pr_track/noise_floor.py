"""An extended Kalman filter for a noise floor that the policy is not told of.

Measured sweeps often lie on a floor F, a few dB under their peak. A beam of power s then reads

    s (+) F = 10 log10(10^(s / 10) + 10^(F / 10)),

which flattens the pattern that the path filter expects. F starts near the first reading, and
follows the innovations of the readings that it dominates. It cannot lie far over a recent reading,
so on a link that has no floor the first deep null puts it out of the way.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, scalars
from beamcli.kernels.vector import fast_exp
from beamcli.policies.inference.observation import Likelihood

# F starts this far under the first reading, with this variance in dB^2, which grows each period.
_FIRST_DEPTH_DB, _FIRST_VARIANCE, _GROWTH = np.float32(2), np.float32(25), np.float32(0.005)
# Its ceiling is this many deviations over the lowest reading, and rises this much with each.
_CEILING_DEVIATIONS, _CEILING_RISE_DB = np.float32(1.5), np.float32(0.0007)
# A reading at the receiver's declared limit shows that no other floor matters: it goes this deep.
_DECLARED_DEPTH_DB = np.float32(100)
# Two powers add as the larger does when they are this far apart.
_APART_DB = 12.0
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class NoiseFloor(NamedTuple):
    state: Scalars

    @staticmethod
    def new() -> "NoiseFloor":
        return NoiseFloor(scalars(mean_dbm=_ZERO, variance=_ZERO, ceiling_dbm=_ZERO))

    def reset(self, reading_dbm: float) -> None:
        state = self.state
        state.mean_dbm, state.variance = reading_dbm - _FIRST_DEPTH_DB, _FIRST_VARIANCE
        state.ceiling_dbm = reading_dbm

    def predict(self, likelihood: Likelihood, periods: np.float32) -> None:
        """Let time pass, and keep under the reading that has come."""
        state = self.state
        highest_dbm = likelihood.value_dbm + _CEILING_DEVIATIONS * np.sqrt(likelihood.variance)
        highest_dbm -= _DECLARED_DEPTH_DB if likelihood.step > 0 else _ZERO
        state.ceiling_dbm = min(state.ceiling_dbm + _CEILING_RISE_DB, highest_dbm)
        state.mean_dbm = min(state.mean_dbm, state.ceiling_dbm)
        state.variance = min(state.variance + _GROWTH * periods, _FIRST_VARIANCE)

    def density(self, likelihood: Likelihood) -> np.float32:
        """Of the reading, per dB, if the beam has no power of its own."""
        spread = self.state.variance + likelihood.variance
        excess_db = likelihood.value_dbm - self.state.mean_dbm
        height = likelihood.bump / np.sqrt(np.float32(2 * np.pi) * spread)
        return height * fast_exp(-_HALF * excess_db * excess_db / spread)

    def correct(self, score: np.float32, information: np.float32) -> None:
        """From the first derivative in F of the reading's log-likelihood, and minus the second."""
        state = self.state
        state.variance /= _ONE + state.variance * information
        state.mean_dbm += state.variance * score


@kernel
def power_sum(power_db: np.float32, floor_db: np.float32) -> tuple[np.float32, np.float32]:
    """s (+) F within 0.35 dB, as a corner rounded by a parabola, and its slope in s."""
    excess_db = power_db - floor_db
    slope = min(max(_HALF + excess_db * np.float32(0.5 / _APART_DB), _ZERO), _ONE)
    return floor_db + max(np.float32(_APART_DB) * slope * slope, excess_db), slope
