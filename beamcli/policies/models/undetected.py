"""What "not detected" says: the reading fell under a bound, or else the report was lost."""

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import fast_exp

# The chance that a beam is reported as not detected however strong it is.
LOST_SHARE = 0.05
# If the first detected reading is this far over the bounds before it, those were lost reports.
FAR_OVER_BOUND_DB = 40.0

# The logistic function of 1.7 z is within 0.01 of the normal distribution function of z.
_LOGISTIC_SLOPE = np.float32(1.7)
# Chances stop at exp(-25), which keeps their products normal float32 numbers.
_MOST_EXPONENT = np.float32(25)


@kernel
def under_bound(
    excess_db: np.float32, variance: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """The chance that a Gaussian reading, expected `excess_db` over a bound, falls under it.

    Then the first and second derivatives of minus its logarithm. A Gaussian belief of variance v
    that learns of this moves down by v times the first, and loses v^2 times the second.
    """
    slope = _LOGISTIC_SLOPE / np.sqrt(variance)
    chance = np.float32(1) / (np.float32(1) + fast_exp(min(slope * excess_db, _MOST_EXPONENT)))
    pull = slope * (np.float32(1) - chance)
    return chance, pull, pull * slope * chance
