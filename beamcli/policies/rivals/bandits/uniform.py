"""Uniformly random choices. Normalised regret is regret divided by this policy's."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.policies.contract import Can, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics, counted_dbm
from beamcli.policies.inference.choosing import random_available


@declare("the usual baseline", abilities=Can.STATIONS | Can.OBEY_MASK | Can.TAKE_ANY_READING)
class Uniform(NamedTuple):
    """Read an available beam or station uniformly at random."""

    statistics: ArmStatistics

    @staticmethod
    def build(problem: Problem) -> "Uniform":
        return Uniform(ArmStatistics.new(problem.arms))

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)

    def choose(self, turn: Turn) -> int:
        return random_available(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.statistics.add(arm, counted_dbm(reading_dbm, turn.detected))

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means
