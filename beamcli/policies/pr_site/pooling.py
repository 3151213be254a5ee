"""Pooled readings: where near users have alike rewards, their readings count for a new user too.

Outcomes alone can confirm themselves. A user with a few noisy readings ends much as its prior
began, and hands that on, so a wrong beam can hold a place for ever. Raw readings cannot: a beam
that no neighbour read stays in doubt. They are pooled by kernel regression (Nadaraya 1964, Watson
1964). With p[i, a] the precision of neighbour i's mean reading r[i, a] of beam a,

    P[a] = sum of k[i] p[i, a],    mean[a] = sum of k[i] p[i, a] r[i, a] / P[a],
    k[i] = (1 + d[i]^2 / reach^2)^-2.

That mean enters the new user's posterior as a reading of variance 1 / P[a] + discrepancy + 2 dB^2.
The discrepancy is the variance by which users' own readings differ from the pooled means, beyond
their noise. The station estimates it by the method of moments, and stops pooling if it is large.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Problem
from beamcli.policies.pr_site.constants import TUNED

_MOST_BEAMS = 24
_ENTRY = np.dtype([("beam", np.int32), ("precision", np.float32), ("mean_dbm", np.float32)])
_POOL = np.dtype([("precision", float), ("sum_dbm", float), ("sum_noise", float)])


class PooledReadings(NamedTuple):
    """entries: (slots of past users, 24), the first beams that each read. Precision 0 is no entry.
    pools: (beams,), the sums of k p, k p r and k^2 p for the present user, who has `state.slot`.

    The discrepancy is `state.excess / state.weight`: a weighted mean of the squared differences
    from the pooled means, each less its noise variance.
    """

    squared_reach: float
    entries: np.ndarray
    pools: np.ndarray
    state: Scalars

    @staticmethod
    def new(problem: Problem, slots: int) -> "PooledReadings":
        return PooledReadings(
            TUNED.pool_reach_m**2 + 3 * (problem.position_error_m or 0) ** 2,
            np.zeros((slots, _MOST_BEAMS), _ENTRY),
            np.zeros(problem.arms, _POOL),
            scalars(slot=0, excess=0.0, weight=0.0),
        )

    def forget(self) -> None:
        self.state.weight = TUNED.first_discrepancy_readings
        self.state.excess = TUNED.first_discrepancy_readings * TUNED.useless_discrepancy

    def begin_user(self, slot: int, neighbours: np.ndarray, squared_distances: np.ndarray) -> float:
        """Pool the neighbours' readings, given each slot's squared distance, and empty `slot`.

        Gives the pooled share: how far, from 0 to 1, the readings stand in for those neighbours.
        """
        entries, pools, total = self.entries, self.pools, 0.0
        for beam in range(len(pools)):
            pools[beam]["precision"] = pools[beam]["sum_dbm"] = pools[beam]["sum_noise"] = 0.0
        for rank in range(len(neighbours)):
            remoteness = 1 + squared_distances[neighbours[rank]] / self.squared_reach
            weight = 1 / (remoteness * remoteness)
            total += weight
            for place in range(entries.shape[1]):
                entry = entries[neighbours[rank], place]
                pool, precision = pools[entry["beam"]], weight * entry["precision"]
                pool["precision"] += precision
                pool["sum_dbm"] += precision * entry["mean_dbm"]
                pool["sum_noise"] += precision * weight
        for place in range(entries.shape[1]):
            entries[slot, place]["precision"] = 0
        self.state.slot = slot
        return self.trust() * min(total / TUNED.pool_full_weight, 1.0)

    def discrepancy(self) -> float:
        return max(self.state.excess / self.state.weight, 0.0)

    def trust(self) -> float:
        """From 1 where near users' rewards are alike, down to 0 where they are not."""
        margin = TUNED.useless_discrepancy - self.discrepancy()
        return min(max(margin / (TUNED.useless_discrepancy - TUNED.trusted_discrepancy), 0.0), 1.0)

    def reading(self, beam: int) -> tuple[float, float]:
        """The pooled mean in dBm and its variance, which is infinite if it is not worth using."""
        pool = self.pools[beam]
        precision = self.trust() * pool["precision"]
        if precision * TUNED.pool_most_variance <= 1:
            return 0.0, np.inf
        variance = 1 / precision + self.discrepancy() + TUNED.pool_added_variance
        return pool["sum_dbm"] / pool["precision"], variance

    def add(self, beam: int, reading_dbm: float, variance: float) -> None:
        """Keep one of the present user's readings, and compare it with the pooled mean."""
        pool, state = self.pools[beam], self.state
        if pool["precision"] > 0:
            error_db = reading_dbm - pool["sum_dbm"] / pool["precision"]
            noise = variance + pool["sum_noise"] / (pool["precision"] * pool["precision"])
            # A reading counts as far as the pooled mean would have.
            weight = pool["precision"] * variance / (1 + pool["precision"] * variance)
            kept = 1 - weight * weight / TUNED.discrepancy_readings
            state.excess = kept * state.excess + weight * weight * (error_db * error_db - noise)
            state.weight = kept * state.weight + weight * weight
        for place in range(self.entries.shape[1]):
            entry = self.entries[state.slot, place]
            if entry["precision"] == 0 or entry["beam"] == beam:
                entry["beam"], entry["precision"] = beam, entry["precision"] + 1 / variance
                entry["mean_dbm"] += (reading_dbm - entry["mean_dbm"]) / (
                    variance * entry["precision"]
                )
                return
