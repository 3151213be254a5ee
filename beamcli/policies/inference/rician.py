"""How likely a reading is, on any receiver, if the signal is known up to complex Gaussian noise."""

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import bits_of
from beamcli.policies.contract import Problem

_ONE, _HALF, _FOUR = np.float32(1), np.float32(0.5), np.float32(4)
_OCTAVE, _LOG_PER_BIT = np.float32(2**23), np.float32(np.log(2) / 2**23)
_BULGE, _LOG_OF_BIAS = np.float32(0.24 / 2**46), np.float32(127 * np.log(2))


def relative_variance(problem: Problem, misfit_db: float = 0.0) -> float:
    """The noise in dB, the rounding and `misfit_db`, as a share of the power that they blur."""
    variance_db = problem.added_noise_db**2 + problem.report_step_db**2 / 12 + misfit_db**2
    return 2 * variance_db * (np.log(10) / 20) ** 2


def thermal_mw(problem: Problem) -> float:
    return 0.0 if problem.thermal_dbm is None else 10 ** (problem.thermal_dbm / 10)


@kernel
def log_likelihood(
    heard: np.float32, signal: np.float32, noise: np.float32, relative: np.float32, detected: bool
) -> np.float32:
    """The log of the Rician density of the power `heard`, less a term in `heard` alone.

    The three powers are linear, in any one unit. Noise in dB joins the variance as a `relative`
    share of the power. log I0(x) is taken as sqrt(1 + x^2) - 1 - log(1 + x^2) / 4, which is
    within 0.09 everywhere. If not `detected`, `heard` is a threshold: no signal under it is
    penalised, and the chance that the noise stays under it is about heard / (heard + noise).
    """
    variance = noise + relative * np.sqrt(heard * (signal + noise))
    root = np.sqrt(variance * variance + _FOUR * heard * signal)
    misfit = (heard + signal - root) / variance + _ONE
    if not detected:
        misfit = misfit - _HALF if signal > heard else np.float32(0)
    spread = variance * root if detected else (noise + heard) * (noise + heard)
    return -max(misfit, np.float32(0)) - _HALF * _rough_log(spread)


@kernel
def _rough_log(value: np.float32) -> np.float32:
    """log(value) within 0.006, with no division: the bits of the float, plus a parabola."""
    bits = bits_of(value)
    rest = np.float32(np.int32(bits & 0x7FFFFF))
    return np.float32(bits) * _LOG_PER_BIT + (rest * (_OCTAVE - rest) * _BULGE - _LOG_OF_BIAS)
