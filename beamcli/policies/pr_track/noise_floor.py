"""An extended Kalman filter for the noise floor under the readings.

Measured sweeps often lie on a floor F that nobody has declared, a few dB under their peak. A beam
whose own power is s then reads

    s (+) F = 10 log10(10^(s / 10) + 10^(F / 10)),

which flattens the pattern that the path filter expects. The estimate of F starts at the first
reading. It never lies far over a reading, so on a link without a floor the first deep null moves it
out of the way. It never lies under the thermal noise that the receiver declares.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, scalars

# The floor lies at most this many standard deviations of the noise over any reading.
_MOST_DEVIATIONS = np.float32(2)
# When two powers are this far apart, their sum is taken to be the larger one.
_APART_DB = 12.0
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class NoiseFloor(NamedTuple):
    """The estimate of the noise floor F. `state` holds its mean in dBm and its variance in dB^2."""

    state: Scalars

    @staticmethod
    def new(thermal_dbm: float, first_variance: float) -> "NoiseFloor":
        given = {
            "thermal_dbm": np.float32(thermal_dbm),
            "first_variance": np.float32(first_variance),
        }
        return NoiseFloor(scalars(mean_dbm=_ZERO, variance=_ZERO, **given))

    def reset(self, reading_dbm: np.float32) -> None:
        self.state.mean_dbm, self.state.variance = reading_dbm, self.state.first_variance

    def drift(self, variance: np.float32) -> None:
        self.state.variance = min(self.state.variance + variance, self.state.first_variance)

    def keep_under(self, reading_dbm: np.float32, noise_variance: np.float32) -> None:
        state, highest_dbm = self.state, reading_dbm + _MOST_DEVIATIONS * np.sqrt(noise_variance)
        state.mean_dbm = max(min(state.mean_dbm, highest_dbm), state.thermal_dbm)

    def correct(self, score: np.float32, information: np.float32) -> None:
        """Update the estimate of F with a reading.

        `score` is the derivative of the reading's log-likelihood with respect to F, and
        `information` is minus its second derivative.
        """
        state = self.state
        state.variance /= _ONE + state.variance * information
        state.mean_dbm += state.variance * score


@kernel
def power_sum(power_db: np.float32, floor_db: np.float32) -> tuple[np.float32, np.float32]:
    """Return the sum of two powers in dB, within 0.35 dB, and its derivative in `power_db`.

    The sum is approximated by the larger power, with a parabola that rounds the corner.
    """
    excess_db = power_db - floor_db
    slope = min(max(_HALF + excess_db * np.float32(0.5 / _APART_DB), _ZERO), _ONE)
    return floor_db + max(np.float32(_APART_DB) * slope * slope, excess_db), slope
