"""A round: a few arms read in turn with fresh means. Sweeps and eliminations are made of them."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.inference.arm_statistics import ArmStatistics, wins_tie


class Rounds(NamedTuple):
    """`statistics` spans the whole episode; `sums_db` only the present round."""

    arms: np.ndarray
    sums_db: np.ndarray
    statistics: ArmStatistics
    state: Scalars

    @staticmethod
    def new(arms: int) -> "Rounds":
        slots = max(arms, 4)
        state = scalars(entered=0, slot=0, passes=0, pulls=0)
        return Rounds(np.zeros(slots, np.int64), np.zeros(slots), ArmStatistics.new(arms), state)

    def start(self, pulls: int) -> None:
        """Open an empty round that ends after `pulls` readings of each arm, or never if 0."""
        self.state.entered = 0
        self.state.slot = 0
        self.state.passes = 0
        self.state.pulls = pulls

    def enter(self, position: float) -> None:
        """Add the arm nearest to `position`."""
        slot = self.state.entered
        self.arms[slot] = min(max(math.floor(position + 0.5), 0), len(self.statistics.pulls) - 1)
        self.sums_db[slot] = 0
        self.state.entered += 1

    def commit(self, slot: int) -> None:
        """Play the arm in `slot` from now on."""
        arm = self.arms[slot]
        self.start(0)
        self.enter(arm)

    def next_arm(self) -> int:
        return self.arms[self.state.slot]

    def add(self, reading_dbm: float) -> bool:
        """Record the reading of `next_arm`, and tell whether it ended the round."""
        self.statistics.add(self.next_arm(), reading_dbm)
        self.sums_db[self.state.slot] += reading_dbm
        self.state.slot += 1
        if self.state.slot < self.state.entered:
            return False
        self.state.slot = 0
        self.state.passes += 1
        return self.state.passes == self.state.pulls

    def winner(self) -> int:
        """The slot with the highest mean."""
        best, sums_db, key = 0, self.sums_db, self.statistics.key[0]
        for slot in range(1, self.state.entered):
            tied = sums_db[slot] == sums_db[best] and wins_tie(
                key, self.arms[slot], self.arms[best]
            )
            best = slot if sums_db[slot] > sums_db[best] or tied else best
        return best
