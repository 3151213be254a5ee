"""What one reading says about the power that it came from."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.policies.inference.undetected import LOST_SHARE

# What neither of pr-track's models describes, in dB^2.
MISFIT_VARIANCE = 0.5
# A power that was not detected is guessed to lie this far under its bound.
UNDER_BOUND_DB = 2.0
# Under this multiple of the thermal noise, a reading says only that the power is small.
FAINT = 1.5

_LOG_PER_DB = math.log(10) / 10
# A thermal reading's variance in dB^2 is this over its signal-to-noise ratio, if that is large.
_THERMAL_VARIANCE = 2 / _LOG_PER_DB**2


class Likelihood(NamedTuple):
    """The likelihood of a true power s, in dBm, as a bump, a step down and a constant:

        bump N(value_dbm; s, variance) + step P(N(s, edge_variance) < edge_dbm) + lost.

    Even if `bump` is 0, `value_dbm` and `variance` are a fair guess at s.
    """

    bump: np.float32
    value_dbm: np.float32
    variance: np.float32
    step: np.float32
    edge_dbm: np.float32
    edge_variance: np.float32
    lost: np.float32


class ObservationModel(NamedTuple):
    """The receiver: Gaussian noise and rounding of `variance`, and thermal noise unless 0 mW."""

    variance: float
    thermal_mw: float

    @staticmethod
    def of(problem: Problem) -> "ObservationModel":
        variance = problem.added_noise_db**2 + problem.report_step_db**2 / 12 + MISFIT_VARIANCE
        thermal_mw = 0.0 if problem.thermal_dbm is None else 10 ** (problem.thermal_dbm / 10)
        return ObservationModel(variance, thermal_mw)

    def evidence(self, reading_dbm: float, detected: bool) -> Likelihood:
        bump, step, lost = 1.0, 0.0, 0.0
        value_dbm = edge_dbm = reading_dbm
        variance = edge_variance = self.variance
        if self.thermal_mw:
            bump, step, value, edge = self.over_thermal(reading_dbm, detected)
            value_dbm, variance = self.in_decibels(value, max(value, 1.0))
            edge_dbm, edge_variance = self.in_decibels(edge, edge + 1.3)
        elif not detected:
            bump, step = 0.0, 1.0
        if not detected:
            step, value_dbm, lost = step * (1 - LOST_SHARE), value_dbm - UNDER_BOUND_DB, LOST_SHARE
        return Likelihood(
            np.float32(bump),
            np.float32(value_dbm),
            np.float32(variance),
            np.float32(step),
            np.float32(edge_dbm),
            np.float32(edge_variance),
            np.float32(lost),
        )

    def over_thermal(self, reading_dbm: float, detected: bool) -> tuple[float, float, float, float]:
        """Bump, step, value and edge as fitted to the Rician law, in multiples of the noise."""
        ratio = math.exp(reading_dbm * _LOG_PER_DB) / self.thermal_mw
        value = max(ratio - 0.5, 0.3)
        if not detected:
            return 0.0, 1 - math.exp(-ratio), value, ratio + 0.5
        if ratio < FAINT:
            return 0.0, 1.0, value, 0.7 + 1.7 * ratio
        # The step is the density, per dB, with which noise alone reads so high.
        return 1.0, _LOG_PER_DB * ratio * math.exp(-ratio) if ratio < 12 else 0.0, value, 1.0

    def in_decibels(self, ratio: float, sharpness: float) -> tuple[float, float]:
        """The power at that multiple of the noise, and the variance at an SNR of `sharpness`."""
        power_dbm = math.log(ratio * self.thermal_mw) / _LOG_PER_DB
        return power_dbm, self.variance + _THERMAL_VARIANCE / sharpness
