"""The number of readings of each beam and their mean, which most baselines keep."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import Stream, combine
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax_and_ties

# A beam that was not detected counts as this far under its bound. It must not tie with the weakest
# beam that was reported.
_UNDER_BOUND_DB = 3.0


@kernel
def counted_dbm(reading_dbm: float, detected: bool) -> float:
    """Return the reading to average. An undetected beam counts as 3 dB under its bound."""
    return reading_dbm if detected else reading_dbm - _UNDER_BOUND_DB


@kernel
def tie_key(random: Stream) -> np.uint64:
    """Return a seed for `wins_tie` at the start of an episode, without advancing `random`."""
    return random.state[0]


@kernel
def wins_tie(key: np.uint64, arm: int, other: int) -> bool:
    """Whether `arm` wins a tie against `other`, in a random order that `key` seeds.

    Rounded readings often tie, and taking the lowest number would favour the edge of a lobe.
    """
    return bool(combine(key, arm) > combine(key, other))


@kernel
def strongest(values: np.ndarray, key: np.uint64) -> int:
    """The index of the largest float32 value. `wins_tie` breaks ties."""
    best, ties = argmax_and_ties(values)
    top = values[best]
    for arm in range(len(values) if ties > 1 else 0):
        if values[arm] == top and wins_tie(key, arm, best):
            best = arm
    return best


class ArmStatistics(NamedTuple):
    """The number, the sum and the mean of each arm's readings.

    pulls, sums, means: (arms,). An arm that has not been read has the mean -inf.
    key: (1,), the seed with which `wins_tie` breaks this episode's ties.

    `means` is float32, so that vector instructions can find the best.
    """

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
        self.means.fill(-np.inf)
        self.sums.fill(0)

    def add(self, arm: int, value: float) -> None:
        self.pulls[arm] += 1
        self.sums[arm] += value
        self.means[arm] = self.sums[arm] / self.pulls[arm]

    def best(self) -> int:
        """The arm with the highest mean."""
        return strongest(self.means, self.key[0])
