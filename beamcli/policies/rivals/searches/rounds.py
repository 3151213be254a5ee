"""A round: a few arms read in turn with fresh means. Sweeps and eliminations are made of them."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.models.tally import Tally


class Rounds(NamedTuple):
    """`tally` spans the whole episode; `sums_db` only the present round."""

    arms: np.ndarray
    sums_db: np.ndarray
    tally: Tally
    now: Scalars

    @staticmethod
    def new(arms: int) -> "Rounds":
        slots = max(arms, 4)
        now = scalars(entered=0, slot=0, passes=0, pulls=0)
        return Rounds(np.zeros(slots, np.int64), np.zeros(slots), Tally.new(arms), now)

    def start(self, pulls: int) -> None:
        """Open an empty round that ends after `pulls` readings of each arm, or never if 0."""
        self.now.entered = 0
        self.now.slot = 0
        self.now.passes = 0
        self.now.pulls = pulls

    def enter(self, position: float) -> None:
        """Add the arm nearest to `position`."""
        slot = self.now.entered
        self.arms[slot] = min(max(math.floor(position + 0.5), 0), len(self.tally.pulls) - 1)
        self.sums_db[slot] = 0
        self.now.entered += 1

    def commit(self, slot: int) -> None:
        """Play the arm in `slot` from now on."""
        arm = self.arms[slot]
        self.start(0)
        self.enter(arm)

    def next_arm(self) -> int:
        return self.arms[self.now.slot]

    def add(self, reading_dbm: float) -> bool:
        """Record the reading of `next_arm`, and tell whether it ended the round."""
        self.tally.add(self.next_arm(), reading_dbm)
        self.sums_db[self.now.slot] += reading_dbm
        self.now.slot += 1
        if self.now.slot < self.now.entered:
            return False
        self.now.slot = 0
        self.now.passes += 1
        return self.now.passes == self.now.pulls

    def winner(self) -> int:
        """The slot with the highest mean."""
        return int(np.argmax(self.sums_db[: self.now.entered]))
