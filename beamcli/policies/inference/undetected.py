"""What "not detected" says: the reading fell under a bound, or else the report was lost."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import fast_exp

# The chance that a beam is reported as not detected however strong it is.
LOST_SHARE = 0.05
# If the first detected reading is this far over the bounds before it, those were lost reports.
FAR_OVER_BOUND_DB = 40.0
# An arm that goes undetected more often in a row than this is weak, whatever its neighbours are.
MOST_LOST_IN_A_ROW = 3
# Each further bound is then taken for a reading, at most this far under the arm's mean.
MOST_DROP_DB = 20.0

# The logistic function of 1.7 z is within 0.01 of the normal distribution function of z.
_LOGISTIC_SLOPE = np.float32(1.7)
# Chances stop at exp(-25), which keeps their products normal float32 numbers.
_MOST_EXPONENT = np.float32(25)


class Silences(NamedTuple):
    """How often in a row each arm has gone undetected."""

    counts: np.ndarray

    @staticmethod
    def new(arms: int) -> "Silences":
        return Silences(np.zeros(arms, np.int64))

    def clear(self) -> None:
        self.counts.fill(0)

    def add(self, arm: int, detected: bool) -> None:
        self.counts[arm] = 0 if detected else self.counts[arm] + 1

    def lasting(self, arm: int) -> bool:
        return self.counts[arm] > MOST_LOST_IN_A_ROW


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
