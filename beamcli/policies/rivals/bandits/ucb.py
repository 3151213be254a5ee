"""UCB on readings in dB, as the beam-alignment paper runs it."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import random_argmax
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics


@declare("Auer et al. 2002, as in Qin et al. 2025", Needs.HORIZON)
class Ucb(NamedTuple):
    """Read every beam once in random order, then maximise mean + scale_db sqrt(2 ln T / pulls)."""

    bonus_db: float
    order: np.ndarray
    indices: np.ndarray
    statistics: ArmStatistics

    @staticmethod
    def build(
        problem: Problem,
        scale_db: Annotated[float, Ge(0), "Factor on the bonus; the paper's is 1."] = 1.0,
    ) -> "Ucb":
        bonus_db = scale_db * math.sqrt(2 * math.log(problem.horizon))
        arms = problem.arms
        return Ucb(bonus_db, np.arange(arms), aligned(np.zeros(arms)), ArmStatistics.new(arms))

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)
        random.shuffled(self.order)

    def choose(self, turn: Turn) -> int:
        if turn.step < len(self.order):
            return self.order[turn.step]
        return random_argmax(self.indices, turn.random)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.statistics.add(arm, reading_dbm)
        self.indices[arm] = self.statistics.means[arm] + self.bonus_db / math.sqrt(
            self.statistics.pulls[arm]
        )

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means
