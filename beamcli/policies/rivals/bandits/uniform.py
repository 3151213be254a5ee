"""Random play, by which regret is normalised."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.policies.contract import Can, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics
from beamcli.policies.inference.choosing import random_available


@declare("baseline", abilities=Can.STATIONS | Can.OBEY_MASK | Can.TAKE_ANY_READING)
class Uniform(NamedTuple):
    """Read an available arm uniformly at random."""

    statistics: ArmStatistics

    @staticmethod
    def build(problem: Problem) -> "Uniform":
        return Uniform(ArmStatistics.new(problem.arms))

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)

    def choose(self, turn: Turn) -> int:
        return random_available(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.statistics.add(arm, reading_dbm)

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means
