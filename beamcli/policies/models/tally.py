"""Each arm's number of readings and their mean, which most policies keep."""

from typing import NamedTuple

import numpy as np


class Tally(NamedTuple):
    pulls: np.ndarray
    means: np.ndarray

    @staticmethod
    def new(arms: int) -> "Tally":
        return Tally(np.zeros(arms, np.int64), np.full(arms, -np.inf))

    def clear(self) -> None:
        for arm in range(len(self.pulls)):
            self.pulls[arm] = 0
            # Rewards in dB are negative: a mean of 0 would make an untried arm the best.
            self.means[arm] = -np.inf

    def add(self, arm: int, value: float) -> None:
        self.pulls[arm] += 1
        if self.pulls[arm] == 1:
            self.means[arm] = value
        else:
            self.means[arm] += (value - self.means[arm]) / self.pulls[arm]

    def best(self) -> int:
        """The arm with the highest mean; ties go to the lowest."""
        return int(np.argmax(self.means))
