"""Pooled readings: where near users have much the same RSRP, their readings count for a new user.

Past outcomes alone can preserve a mistake. After a few noisy readings a user's posterior is close
to its prior, and becomes the next user's prior, so a wrong beam can persist at a position. Raw
readings avoid that, because a beam that no neighbour read stays uncertain. They are pooled by
kernel regression (Nadaraya 1964, Watson 1964). With k the `nearness` of the user who took a reading
r, and p the reading's precision,

    P[a] = sum of k p,    mean[a] = sum of k p r / P[a],    over the readings of beam a.

The discrepancy is the variance by which users' own readings differ from those means, beyond their
noise. The station estimates it by the method of moments, and trusts the pool by

    trust = max(1 - discrepancy / (2 blur_db)^2, 0).

Each mean enters the new user's posterior as a reading of variance 1 / (trust P[a]) + discrepancy.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import add_scaled
from beamcli.policies.contract import Problem
from beamcli.policies.pr_site.constants import Constants


@kernel
def nearness(squared_distance: float, reach_m: float, error_m: float) -> float:
    """The weight (1 + d^2 / (reach^2 + 4 e^2))^-2 of a past user who is d metres away.

    Two reports of one place, each with a deviation e in x and in y, have a mean d^2 of 4 e^2.
    """
    remoteness = 1 + squared_distance / (reach_m * reach_m + 4 * error_m * error_m)
    return 1 / (remoteness * remoteness)


class PooledReadings(NamedTuple):
    """The readings of past users, and their pool for the present one.

    useless_discrepancy: the discrepancy in dB^2 at which the trust is 0.
    precisions, sums_dbm: (slots of past users, beams), each user's sums of p and of p r.
    pool: (3, beams), the sums of k p, k p r and k^2 p over the present user's neighbours.
    state: the present user has `slot`. The discrepancy is `excess / weight`, a weighted mean of the
        squared differences between readings and pooled means, each less its noise variance.
    """

    constants: Constants
    error_m: float
    useless_discrepancy: float
    precisions: np.ndarray
    sums_dbm: np.ndarray
    pool: np.ndarray
    state: Scalars

    @staticmethod
    def new(problem: Problem, slots: int, constants: Constants) -> "PooledReadings":
        return PooledReadings(
            constants=constants,
            error_m=float(problem.position_error_m or 0),
            useless_discrepancy=(2 * constants.blur_db) ** 2,
            precisions=np.zeros((slots, problem.arms), np.float32),
            sums_dbm=np.zeros((slots, problem.arms), np.float32),
            pool=aligned(np.zeros((3, problem.arms))),
            state=scalars(slot=0, excess=0.0, weight=0.0),
        )

    def forget(self) -> None:
        """Reset the discrepancy to the value at which the pool gets no trust."""
        self.state.weight = self.constants.starting_users
        self.state.excess = self.constants.starting_users * self.useless_discrepancy

    def begin_user(self, slot: int, neighbours: np.ndarray, squared_distances: np.ndarray) -> float:
        """Pool the readings in the slots `neighbours`, and empty `slot` for the new user.

        The result, from 0 to 1, says how far the pool can stand in for those neighbours' outcomes.
        """
        pool, total = self.pool, 0.0
        pool.fill(np.float32(0))
        for rank in range(len(neighbours)):
            other = neighbours[rank]
            weight = nearness(squared_distances[other], self.constants.pool_reach_m, self.error_m)
            total += weight
            add_scaled(pool[0], weight, self.precisions[other])
            add_scaled(pool[1], weight, self.sums_dbm[other])
            add_scaled(pool[2], weight * weight, self.precisions[other])
        self.precisions[slot].fill(np.float32(0))
        self.sums_dbm[slot].fill(np.float32(0))
        self.state.slot = slot
        return self.trust() * min(total, 1.0)

    def discrepancy(self) -> float:
        return max(self.state.excess / self.state.weight, 0.0)

    def trust(self) -> float:
        return max(1 - self.discrepancy() / self.useless_discrepancy, 0.0)

    def reading(self, beam: int) -> tuple[float, float]:
        """Return a beam's pooled mean in dBm and its variance, which is infinite if too vague."""
        precision = self.trust() * float(self.pool[0, beam])
        if precision * self.constants.pool_most_variance <= 1:
            return 0.0, np.inf
        mean_dbm = np.float64(self.pool[1, beam] / self.pool[0, beam])
        return mean_dbm, 1 / precision + self.discrepancy()

    def add(self, beam: int, reading_dbm: float, variance: float) -> None:
        """Keep one of the present user's readings, and compare it with the pooled mean."""
        precision, state = np.float64(self.pool[0, beam]), self.state
        if precision > 0:
            error_db = reading_dbm - self.pool[1, beam] / precision
            noise = variance + self.pool[2, beam] / (precision * precision)
            # The difference counts for little if the pooled mean is much noisier than the reading.
            share = precision * variance / (1 + precision * variance)
            kept = 1 - share * share / len(self.precisions)
            state.excess = kept * state.excess + share * share * (error_db * error_db - noise)
            state.weight = kept * state.weight + share * share
        self.precisions[state.slot, beam] += 1 / variance
        self.sums_dbm[state.slot, beam] += reading_dbm / variance
