"""What a reading says of its beam's true reward x, under any receiver.

A reading in Gaussian noise is a bump about its value. One that was not detected is a soft step:
x is under the threshold. A weak thermal reading is some of each, as it may be noise alone. So
every likelihood is written as

    (1 - heard) Phi((bound - x) / sqrt(bound variance)) + heard exp(-(x - value)^2 / (2 variance))

with Phi the normal distribution function. Against a Gaussian belief that has a closed form.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import fast_exp, fast_log
from beamcli.policies.contract import Problem

_DB_PER_LOG = 10 / math.log(10)
# A thermal reading at a high signal-to-noise ratio has this variance in dB^2, over that ratio.
_THERMAL_VARIANCE = 2 * _DB_PER_LOG**2
# Noise alone is this strong in one reading of 7 million.
_CLEAR_SNR_DB = 12.0
# No reading counts as more exact than this, since no hypothesis is.
_LEAST_NOISE_DB = 1.0
_OFF_DBM = -10_000.0
_FURTHEST_PULL_DB = 15.0
_ONE = np.float32(1)
_MOST_SQUARES = np.float32(80)


class Evidence(NamedTuple):
    """The five numbers of that likelihood. Variances are in dB^2."""

    heard: np.float32
    value_dbm: np.float32
    variance: np.float32
    bound_dbm: np.float32
    bound_variance: np.float32


class MomentUpdate(NamedTuple):
    """With Z the chance of the evidence under a belief: -2 log Z, and log Z's derivatives.

    A belief of mean m and variance v moves to m + v slope and v - v^2 curvature.
    """

    deviance: np.float32
    slope: np.float32
    curvature: np.float32


@kernel
def moment_match(evidence: Evidence, mean_dbm: np.float32, variance: np.float32) -> MomentUpdate:
    """Test a Gaussian belief about the reward. It has no branch, so that its loops vectorise."""
    precision = _ONE / (variance + evidence.variance)
    surprise_db = evidence.value_dbm - mean_dbm
    pull = precision * surprise_db
    bump = evidence.heard * np.sqrt(evidence.variance * precision) * _bell(pull * surprise_db)

    per_db = _ONE / np.sqrt(variance + evidence.bound_variance)
    margin = max((evidence.bound_dbm - mean_dbm) * per_db, np.float32(-6))
    density = np.float32(0.39894) * _bell(margin * margin)
    # The normal tail within 0.3% (Borjesson and Sundberg 1979).
    root = np.sqrt(margin * margin + np.float32(5.51))
    tail = density / (np.float32(0.661) * abs(margin) + np.float32(0.339) * root)
    step = (_ONE - evidence.heard) * (tail if margin < 0 else _ONE - tail)
    edge = (_ONE - evidence.heard) * density * per_db

    per_chance = _ONE / (bump + step)
    slope = (bump * pull - edge) * per_chance
    bend = (bump * (pull * pull - precision) - edge * margin * per_db) * per_chance
    curvature = min(slope * slope - bend, max(precision, per_db * per_db))
    return MomentUpdate(np.float32(2) * fast_log(per_chance), slope, curvature)


@kernel
def _bell(squares: np.float32) -> np.float32:
    return fast_exp(np.float32(-0.5) * min(squares, _MOST_SQUARES))


@kernel
def as_value(evidence: Evidence, mean_dbm: float, variance: float) -> tuple[float, float]:
    """The Gaussian reading, and its noise variance, that moves this belief as the evidence does.

    Where the evidence would widen the belief, the reading is a faint one a little way off.
    """
    verdict = moment_match(evidence, np.float32(mean_dbm), np.float32(variance))
    slope = float(verdict.slope)
    curvature = max(float(verdict.curvature), abs(slope) / _FURTHEST_PULL_DB, 1e-6)
    noise_variance = max(1 / curvature - variance, float(evidence.bound_variance))
    return mean_dbm + slope / curvature, noise_variance


class Hearing(NamedTuple):
    """What the policy was told of the receiver.

    added_variance: in dB^2, of all that does not depend on the reward, rounding included.
    floor_dbm: under this, a reading tells little. It is far under any reward if there is none.
    """

    added_variance: float
    thermal_dbm: float
    floor_dbm: float

    @staticmethod
    def of(problem: Problem) -> "Hearing":
        thermal_dbm = _OFF_DBM if problem.thermal_dbm is None else problem.thermal_dbm
        detect_dbm = _OFF_DBM if problem.detect_dbm is None else problem.detect_dbm
        variance = problem.added_noise_db**2 + problem.report_step_db**2 / 12
        return Hearing(
            float(max(variance, _LEAST_NOISE_DB**2)),
            float(thermal_dbm),
            float(max(thermal_dbm, detect_dbm)),
        )

    def is_clear(self, reading_dbm: float) -> bool:
        """Whether a reading is surely more than thermal noise, and so a plain value."""
        return reading_dbm >= self.thermal_dbm + _CLEAR_SNR_DB

    def variance(self, reward_dbm: float) -> float:
        """Of one reading of that reward, in dB^2."""
        noise_share = float(fast_exp(np.float32((self.thermal_dbm - reward_dbm) / _DB_PER_LOG)))
        return self.added_variance + _THERMAL_VARIANCE * noise_share / (1 + noise_share)

    def evidence(self, reading_dbm: float, readings: int, detected: bool) -> Evidence:
        """Of one reading, or of the mean of several clear ones.

        For a power p in units of the thermal noise, Rice's likelihood of the reward S is
        exp(-S) I0(2 sqrt(S p)). It is 1 at S = 0, halves by about S = 0.7 + 1.5 p, and if p > 1
        first rises to about exp(p - 1) / sqrt(2 p - 1).
        """
        heard, value_dbm, bound_dbm = 1.0 * detected, reading_dbm, reading_dbm
        if not self.is_clear(reading_dbm):
            snr_db = reading_dbm - self.thermal_dbm
            power = math.exp(snr_db / _DB_PER_LOG)
            bound_dbm = self.thermal_dbm + _DB_PER_LOG * math.log(0.7 + (1 + heard / 2) * power)
            if detected and power > 1.01:
                log_peak = power - 1 - math.log(2 * power - 1) / 2
                # Noise in dB on top makes a high reading of nothing less rare.
                log_peak /= 1 + 2 * log_peak * self.added_variance / (snr_db + 5) ** 2
                heard = 1 - math.exp(-log_peak)
                value_dbm = self.thermal_dbm + _DB_PER_LOG * math.log(power - 0.9)
            else:
                heard = 0.0
        return Evidence(
            np.float32(heard),
            np.float32(value_dbm),
            np.float32(self.variance(value_dbm) / readings),
            np.float32(bound_dbm),
            np.float32(self.variance(bound_dbm)),
        )
