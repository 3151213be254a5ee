"""How likely a reading is, if the signal's complex amplitude is known up to Gaussian noise."""

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import fast_log

F = np.float32


@kernel
def log_likelihood(heard: F, expected: F, variance: F, relative: F) -> F:
    variance = variance + relative * heard * expected
    peak = F(2) * heard * expected / variance
    bessel = F(1) + peak * (F(4) + peak * F(4 * np.pi**2))
    return -((heard - expected) ** 2) / variance - fast_log(variance) - F(0.25) * fast_log(bessel)
