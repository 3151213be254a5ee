"""Each arm's number of readings and their mean, which most policies keep."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import Stream, combine
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax


@kernel
def tie_key(random: Stream) -> np.uint64:
    """At a reset, a key for the episode's `wins_tie`. It draws nothing."""
    return random.state[0]


@kernel
def wins_tie(key: np.uint64, arm: int, other: int) -> bool:
    """A random order of the arms. Rounded readings tie, and the first of them is a lobe's edge."""
    return bool(combine(key, arm) > combine(key, other))


@kernel
def strongest(values: np.ndarray, key: np.uint64) -> int:
    """The arm of the largest float32 value. Ties fall at random, but alike whenever asked."""
    best = argmax(values)
    top, ties = values[best], np.int32(0)
    for arm in range(len(values)):
        ties = np.int32(ties + (values[arm] == top))
    for arm in range(len(values) if ties > 1 else 0):
        if values[arm] == top and wins_tie(key, arm, best):
            best = arm
    return best


class ArmStatistics(NamedTuple):
    """`means` is float32, so that the best is found by vector instructions. `key` breaks ties."""

    pulls: np.ndarray
    sums: np.ndarray
    means: np.ndarray
    key: np.ndarray

    @staticmethod
    def new(arms: int) -> "ArmStatistics":
        return ArmStatistics(
            np.zeros(arms, np.int64),
            np.zeros(arms),
            aligned(np.full(arms, -np.inf)),
            np.zeros(1, np.uint64),
        )

    def clear(self, random: Stream) -> None:
        self.key[0] = tie_key(random)
        self.pulls.fill(0)
        # Rewards in dB are negative: a mean of 0 would make an untried arm the best.
        self.means.fill(-np.inf)
        self.sums.fill(0)

    def add(self, arm: int, value: float) -> None:
        self.pulls[arm] += 1
        self.sums[arm] += value
        self.means[arm] = self.sums[arm] / self.pulls[arm]

    def best(self) -> int:
        """The arm with the highest mean."""
        return strongest(self.means, self.key[0])
