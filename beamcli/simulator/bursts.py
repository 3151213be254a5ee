"""Bursts: readings of one instant, all chosen before any is seen. Runs and live use share them."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned, read_only

# Beams of one burst lie at least this many beam widths apart, or they would tell the same.
BURST_SEPARATION = 0.45


class Burst(NamedTuple):
    """Spreads a policy's choices, by hiding from it the beams near those that it has chosen.

    arms: (size,), the choices.
    apart: (arms, arms), the pairs of beams that may share a burst while others are left.
    available: what the policy is shown. unread: the allowed beams that are not chosen yet.
    """

    arms: np.ndarray
    apart: np.ndarray
    available: np.ndarray
    unread: np.ndarray

    @staticmethod
    def new(size: int, apart: np.ndarray, available: np.ndarray) -> "Burst":
        return Burst(np.zeros(size, np.int64), read_only(apart), available, available.copy())

    def size(self) -> int:
        return len(self.arms)

    def add(self, slot: int, arm: int) -> None:
        self.arms[slot], self.unread[arm] = arm, False
        np.logical_and(self.available, self.apart[arm], self.available)
        if not self.available.any():
            np.logical_or(self.available, self.unread, self.available)

    def close(self) -> None:
        """Every beam is available again."""
        self.available.fill(True)
        self.unread.fill(True)


class SingleReading(NamedTuple):
    """A burst of one. It is a type of its own, so that the loop over a burst compiles away."""

    arms: np.ndarray

    @staticmethod
    def new() -> "SingleReading":
        return SingleReading(aligned(np.zeros(1), np.int64))

    def size(self) -> int:
        return 1

    def add(self, slot: int, arm: int) -> None:
        self.arms[0] = arm

    def close(self) -> None:
        pass


def beams_apart(separation: np.ndarray, spread_by_policy: bool) -> np.ndarray:
    """`Burst.apart`, from the distances between beams in beam widths."""
    others = ~np.eye(len(separation), dtype=bool)
    return others if spread_by_policy else others & (separation >= BURST_SEPARATION)
