"""Each arm's number of readings and their mean, which most policies keep."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax


class ArmStatistics(NamedTuple):
    """`means` is float32, so that the best is found by vector instructions."""

    pulls: np.ndarray
    sums: np.ndarray
    means: np.ndarray

    @staticmethod
    def new(arms: int) -> "ArmStatistics":
        return ArmStatistics(
            np.zeros(arms, np.int64), np.zeros(arms), aligned(np.full(arms, -np.inf))
        )

    def clear(self) -> None:
        self.pulls.fill(0)
        # Rewards in dB are negative: a mean of 0 would make an untried arm the best.
        self.means.fill(-np.inf)
        self.sums.fill(0)

    def add(self, arm: int, value: float) -> None:
        self.pulls[arm] += 1
        self.sums[arm] += value
        self.means[arm] = self.sums[arm] / self.pulls[arm]

    def best(self) -> int:
        """The arm with the highest mean; ties go to the lowest."""
        return argmax(self.means)
