"""The observation model: how likely a reading is, given the power that the beam really has.

A true power S meets thermal noise of power N, and then Gaussian noise in dB and rounding:

    reading = 10 log10 |sqrt(S) + n|^2 + z,    n ~ CN(0, N),    z ~ N(0, variance).

The power P = |sqrt(S) + n|^2 has Rice's density exp(-(P + S) / N) I0(2 sqrt(P S) / N) / N (Rice
1944, "Mathematical analysis of random noise"). A reading under the detection threshold is only a
bound, whose likelihood is the distribution function. A report may also be lost at any power.

The model comes in two approximate forms. The table gives the largest error of each, when the
likelihood is taken as a function of S and scaled to a peak of 1:

    noise in dB, over the thermal noise                 none    1 dB    3.6 dB
    Rician form, in linear power, for particles         0.03    0.05    0.2
    Gaussian form, in dB, for Kalman filters            0.2     0.2     0.13

The Gaussian form errs most from 3 to 9 dB over the noise, where the likelihood is skewed in dB. It
is within 0.08 for a reading that was not detected.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import constant
from beamcli.kernels.vector import bits_of, fast_exp
from beamcli.policies.contract import Problem

# The chance that a beam is reported as not detected however strong it is.
LOST_SHARE = 0.05
# If the first detected reading is this far over the bounds before it, those were lost reports.
FAR_OVER_BOUND_DB = 40.0
# A beam that is undetected more times in a row than this is taken to be weak, not just lost.
MOST_LOST_IN_A_ROW = 3
# Each further bound is then taken for a reading, at most this far under the beam's mean.
MOST_DROP_DB = 20.0

_DB_PER_LOG = 10 / math.log(10)
# Thermal noise gives a strong reading a variance in dB^2 of this number divided by the SNR.
_THERMAL_VARIANCE = 2 * _DB_PER_LOG**2
# Thermal noise alone is this strong in one reading of 7 million.
_CLEAR_SNR_DB = 12.0
_ABSENT_DBM = -10_000.0
_LOWEST_SNR_DB, _SNR_STEP_DB = -20.0, 0.125
# A power that was not detected is guessed to lie this far under its bound.
_UNDER_BOUND_DB = 2.0
# The logistic function of 1.7 z is within 0.01 of the normal distribution function of z.
_LOGISTIC_SLOPE = np.float32(1.7)
# Chances stop at exp(-25), which keeps their products normal float32 numbers.
_MOST_EXPONENT = np.float32(25)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_OCTAVE, _LOG_PER_BIT = np.float32(2**23), np.float32(np.log(2) / 2**23)
_BULGE, _LOG_OF_BIAS = np.float32(0.24 / 2**46), np.float32(127 * np.log(2))


@kernel
def rician_log_likelihood(
    measured: np.float32, signal: np.float32, noise: np.float32, relative: np.float32
) -> np.float32:
    """The log of Rice's density of the power `measured`, if the true power is `signal`.

    The three powers are linear, in any one unit. `noise` is all complex Gaussian power: thermal,
    and any paths of unknown phase. Noise in dB joins it as a `relative` share of the power (see
    `relative_variance`). log I0(x) is taken as sqrt(1 + x^2) - 1 - log(1 + x^2) / 4. The
    function has no branch, so that loops over it compile to vector instructions.
    """
    variance = noise + relative * np.sqrt(measured * (signal + noise))
    root, precision = (
        np.sqrt(variance * variance + np.float32(4) * measured * signal),
        _ONE / variance,
    )
    # The density's height follows the reading and not the signal, as that of noise in dB does.
    width = noise + relative * measured
    exponent = max((measured + signal - root) * precision + _ONE, _ZERO)
    return -exponent - _HALF * rough_log(width * width * (root * precision))


@kernel
def rician_log_undetected(
    bound: np.float32, signal: np.float32, noise: np.float32, relative: np.float32
) -> np.float32:
    """The log of the chance that the measured power is under `bound`.

    The other arguments are those of `rician_log_likelihood`. The chance is 1 - Q1, with Q1 Marcum's
    function. With no signal it is 1 - exp(-bound / noise). A signal multiplies that by a Gaussian
    tail in the amplitude, whose constants are fitted to Q1.
    """
    variance = noise + relative * np.sqrt(bound * (signal + noise))
    precision = _ONE / variance
    onset = np.float32(1.678) - np.sqrt(bound * precision + np.float32(0.109))
    tail = _log_tail(onset + np.sqrt(signal * precision + np.float32(0.592)))
    tail -= _log_tail(onset + np.sqrt(np.float32(0.592)))
    ratio = bound / max(noise, np.float32(0.01) * bound)
    growth = ratio * (_ONE + ratio * (_HALF + ratio * np.float32(0.25)))
    return tail + rough_log(growth / (_ONE + growth))


@kernel
def _log_tail(depth: np.float32) -> np.float32:
    """Return the log of the Gaussian tail that `rician_log_undetected` uses.

    It is 0 for a negative `depth`, and near -depth^2 for a large one.
    """
    depth = max(depth, _ZERO)
    return -depth * depth * (depth / (depth + np.float32(4.68)))


@kernel
def rough_log(value: np.float32) -> np.float32:
    """log(value) within 0.006, from the float's bits and a parabola. It avoids a slow division."""
    bits = bits_of(value)
    rest = np.float32(np.int32(bits & 0x7FFFFF))
    return np.float32(bits) * _LOG_PER_BIT + (rest * (_OCTAVE - rest) * _BULGE - _LOG_OF_BIAS)


@kernel
def or_lost(log_chance: np.float32) -> np.float32:
    """Return the log chance of "not detected", but at least the log chance of a lost report."""
    return max(log_chance, np.float32(math.log(LOST_SHARE)))


def relative_variance(variance_db: float | np.ndarray) -> float | np.ndarray:
    """Convert a variance in dB^2 to the noise-to-signal ratio that gives a reading that variance.

    Thermal noise N on a strong signal S gives a variance of 37.7 N / S in dB^2.
    """
    return variance_db / _THERMAL_VARIANCE


class Likelihood(NamedTuple):
    """The likelihood of the true power s, in dBm, as a Gaussian bump, a step down and a constant:

        bump N(value_dbm; s, variance) + step P(N(s, edge_variance) < edge_dbm) + lost.

    It is a density per dB if the reading was detected, and otherwise a chance. A clear reading is
    a bump alone. A weak one has a step too, as it may be noise. An undetected one has no bump, but
    `value_dbm` and `variance` are still a fair guess at s.
    """

    bump: np.float32
    value_dbm: np.float32
    variance: np.float32
    step: np.float32
    edge_dbm: np.float32
    edge_variance: np.float32
    lost: np.float32


@kernel
def gaussian_likelihood(value_dbm: float, variance: float) -> Likelihood:
    """The likelihood of a reading with Gaussian noise of that variance in dB^2."""
    value, spread = np.float32(value_dbm), np.float32(variance)
    return Likelihood(_ONE, value, spread, _ZERO, value, spread, _ZERO)


class ObservationModel(NamedTuple):
    """A policy's model of the receiver, which turns each reading into a `Likelihood`.

    If the receiver has no thermal noise or no detection threshold, that level is -10,000 dBm.

    added_variance: the total variance in dB^2 of the Gaussian noise, the rounding of reports and
        the error of the policy's channel model.
    clear_dbm: a reading over this is surely more than thermal noise, and so is a bump alone.
    floor_dbm: the thermal noise or the detection threshold, whichever is higher.
    weak: (readings, 2, 6), the `Likelihood` of readings under `clear_dbm`, if not detected and if
        detected, with levels in dB over the thermal noise.
    """

    added_variance: float
    report_step_db: float
    thermal_dbm: float
    clear_dbm: float
    floor_dbm: float
    weak: np.ndarray

    @staticmethod
    def of(problem: Problem, misfit_db: float = 0.0, least_db: float = 0.0) -> "ObservationModel":
        """The model of the problem's receiver.

        `misfit_db` is a deviation that the policy adds for the errors of its own channel model. No
        reading counts as having a deviation under `least_db`.
        """
        thermal_dbm = _ABSENT_DBM if problem.thermal_dbm is None else problem.thermal_dbm
        detect_dbm = _ABSENT_DBM if problem.detect_dbm is None else problem.detect_dbm
        variance = problem.added_noise_db**2 + problem.report_step_db**2 / 12
        clear_snr_db = _CLEAR_SNR_DB + min(math.sqrt(variance), _CLEAR_SNR_DB)
        variance = float(max(variance + misfit_db**2, least_db**2))
        is_thermal = problem.thermal_dbm is not None
        return ObservationModel(
            variance,
            float(problem.report_step_db),
            float(thermal_dbm),
            float(thermal_dbm + clear_snr_db),
            float(max(thermal_dbm, detect_dbm)),
            _weak_likelihoods(variance, clear_snr_db)
            if is_thermal
            else constant(np.zeros((0, 2, 6))),
        )

    @property
    def thermal_mw(self) -> float:
        return float(10 ** (self.thermal_dbm / 10))

    @property
    def relative(self) -> np.float32:
        """`added_variance`, converted to the argument `relative` of the Rician likelihoods."""
        return np.float32(relative_variance(self.added_variance))

    def variance(self, reward_dbm: float) -> float:
        """The variance in dB^2 of one reading of a beam whose true RSRP is `reward_dbm`."""
        return self.added_variance + _THERMAL_VARIANCE * self.noise_share(reward_dbm)

    def noise_share(self, reward_dbm: float) -> float:
        """The thermal noise's share N / (S + N) of the power, at a true RSRP S of `reward_dbm`."""
        if self.thermal_dbm == _ABSENT_DBM:  # This saves `gp-ucb` a tenth of its step.
            return 0.0
        ratio = float(fast_exp(np.float32((self.thermal_dbm - reward_dbm) / _DB_PER_LOG)))
        return ratio / (1 + ratio)

    def bound_dbm(self, threshold_dbm: float) -> float:
        """Return the upper bound in dBm on an undetected beam's power, allowing for rounding."""
        step_db = self.report_step_db
        return (np.ceil(threshold_dbm / step_db) - 0.5) * step_db if step_db else threshold_dbm

    def likelihood(self, reading_dbm: float, detected: bool, count: int) -> Likelihood:
        """The likelihood of one reading, or of the mean of `count` readings over `clear_dbm`."""
        value_dbm = edge_dbm = reading_dbm if detected else self.bound_dbm(reading_dbm)
        noise_share = self.noise_share(edge_dbm)
        variance = edge_variance = (self.added_variance + _THERMAL_VARIANCE * noise_share) / count
        value_dbm -= _DB_PER_LOG * noise_share
        bump, step, lost = (1.0, 0.0, 0.0) if detected else (0.0, 1.0, LOST_SHARE)
        if edge_dbm < self.clear_dbm:
            row = int(max(edge_dbm - self.thermal_dbm - _LOWEST_SNR_DB, 0.0) / _SNR_STEP_DB + 0.5)
            weak = self.weak[row, int(detected)]
            bump, value_dbm, variance = weak[0], self.thermal_dbm + weak[1], weak[2]
            step, edge_dbm, edge_variance = weak[3], self.thermal_dbm + weak[4], weak[5]
        return Likelihood(
            np.float32(bump),
            np.float32(value_dbm if detected else edge_dbm - _UNDER_BOUND_DB),
            np.float32(variance),
            np.float32(step * (1 - lost)),
            np.float32(edge_dbm),
            np.float32(edge_variance),
            np.float32(lost),
        )


@lru_cache(8)
def _weak_likelihoods(added_variance: float, clear_snr_db: float) -> np.ndarray:
    """Tabulate `ObservationModel.weak`, by matching the moments of the exact likelihood in dB.

    P / N is a mixture of Gamma(k + 1) laws with Poisson(S / N) weights. In a detected reading the
    term k = 0 is noise alone, and is the step. The other terms are the bump.
    """
    powers_db = np.arange(_LOWEST_SNR_DB - 25, 2 * clear_snr_db + 5, _SNR_STEP_DB)
    readings_db = np.arange(_LOWEST_SNR_DB, clear_snr_db + 2 * _SNR_STEP_DB, _SNR_STEP_DB)
    signals_db = np.linspace(-25, 2 * clear_snr_db + 5, 160)
    power, signal = 10 ** (powers_db[:, None] / 10), 10 ** (signals_db / 10)
    product = 2 * np.sqrt(power * signal)
    near = np.minimum(product, 700)  # Past this, I0(x) exp(-x) falls as 1 / sqrt(x).
    rice = np.i0(near) * np.exp(-near) * np.sqrt(near / product) * np.exp(product - power - signal)
    # Densities per dB of the power, with the signal and without.
    densities = power / _DB_PER_LOG * np.hstack([rice, np.exp(-power)])

    blur = np.exp(-((readings_db[:, None] - powers_db) ** 2) / (2 * added_variance + 1e-4))
    blur /= blur.sum(axis=1, keepdims=True)
    detected = blur @ densities
    undetected = blur @ (np.cumsum(densities, axis=0) - densities / 2) * _SNR_STEP_DB
    noise_alone = detected[:, -1:] * np.exp(-signal)

    def step(likelihoods: np.ndarray, heights: np.ndarray) -> list[np.ndarray]:
        middles_db = (signals_db[1:] + signals_db[:-1]) / 2
        return [heights, *_gaussian_fit(middles_db, -np.diff(likelihoods).clip(max=0))[1:]]

    bound = step(undetected[:, :-1], undetected[:, -1])
    table = [
        [np.zeros(len(readings_db)), *bound[1:], *bound],
        _gaussian_fit(signals_db, detected[:, :-1] - noise_alone)
        + step(noise_alone, detected[:, -1]),
    ]
    return constant(np.transpose(table, (2, 0, 1)))


def _gaussian_fit(places: np.ndarray, curves: np.ndarray) -> list[np.ndarray]:
    """Fit a Gaussian to each row of `curves`, and give their areas, means and variances.

    The fit uses the moments of the squared curve, so that it is closest near the peak.
    """
    peaks = curves.max(axis=1, keepdims=True)
    weights = (curves / peaks) ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    means = weights @ places
    variances = 2 * (weights @ places**2 - means**2)
    return [peaks[:, 0] * np.sqrt(2 * np.pi * variances), means, variances]


@kernel
def under_bound(
    excess_db: np.float32, variance: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """The chance that a Gaussian reading, expected `excess_db` over a bound, falls under it.

    The first and second derivatives of -log(chance) are returned too. If the reading does fall
    under the bound, a Gaussian belief of variance v moves down by v times the first, and its
    variance shrinks by v^2 times the second.
    """
    slope = _LOGISTIC_SLOPE / np.sqrt(variance)
    chance = _ONE / (_ONE + fast_exp(min(slope * excess_db, _MOST_EXPONENT)))
    pull = slope * (_ONE - chance)
    return chance, pull, pull * slope * chance


class MissedDetections(NamedTuple):
    """How often in a row each beam has gone undetected."""

    counts: np.ndarray

    @staticmethod
    def new(arms: int) -> "MissedDetections":
        return MissedDetections(np.zeros(arms, np.int64))

    def clear(self) -> None:
        self.counts.fill(0)

    def add(self, arm: int, detected: bool) -> None:
        self.counts[arm] = 0 if detected else self.counts[arm] + 1

    def lasting(self, arm: int) -> bool:
        """Whether the beam has gone undetected too often in a row for lost reports to explain."""
        return self.counts[arm] > MOST_LOST_IN_A_ROW
