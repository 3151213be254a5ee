"""UCB on rewards in [0, 1] among the available arms: the survey's, AUER, and growing batches."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.contract import Can, Policy, Problem, Turn, best_available, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics
from beamcli.policies.wrappers import AboveSetting, BelowSetting, UnitRewards

WidthSetting = Annotated[float, Ge(0), "The constant c of the bonus sqrt(c ln t / pulls)."]


class UnitUcb(NamedTuple):
    """Maximise mean + sqrt(width ln t / pulls). If `growing`, hold decision j for j steps."""

    width: float
    growing: bool
    scores: np.ndarray
    statistics: ArmStatistics
    state: Scalars

    @staticmethod
    def new(arms: int, width: float, growing: bool = False) -> "UnitUcb":
        state = scalars(arm=0, decisions=0, steps_to_hold=0)
        return UnitUcb(width, growing, aligned(np.zeros(arms)), ArmStatistics.new(arms), state)

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)
        self.state.decisions = 0
        self.state.steps_to_hold = 0

    def choose(self, turn: Turn) -> int:
        state = self.state
        if state.steps_to_hold > 0 and turn.available[state.arm]:
            state.steps_to_hold -= 1
            return state.arm
        spread = self.width * math.log(turn.step + 1)
        for arm in range(len(self.scores)):
            pulls = self.statistics.pulls[arm]
            self.scores[arm] = (
                self.statistics.means[arm] + math.sqrt(spread / pulls) if pulls else np.inf
            )
        state.arm = best_available(self.scores, turn)
        state.steps_to_hold = 0
        if self.growing and self.statistics.pulls[state.arm] > 0:
            state.steps_to_hold = state.decisions
            state.decisions += 1
        return state.arm

    def update(self, turn: Turn, arm: int, reward: float) -> None:
        self.statistics.add(arm, reward)

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means


@declare("Auer et al. 2002, as in the survey", abilities=Can.STATIONS)
class SurveyUcb:
    """Read each arm once, then maximise mean + sqrt(ln t / pulls) on rewards mapped to [0, 1]."""

    @staticmethod
    def build(
        problem: Problem,
        width: WidthSetting = 1.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
    ) -> Policy:
        return UnitRewards.around(UnitUcb.new(problem.arms, width), below_db, above_db)


@declare("Kleinberg et al. 2010", abilities=Can.STATIONS)
class Auer:
    """UCB for sleeping arms: among those awake, maximise mean + sqrt(8 ln t / pulls)."""

    @staticmethod
    def build(
        problem: Problem,
        width: WidthSetting = 8.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
    ) -> Policy:
        return SurveyUcb.build(problem, width, below_db, above_db)


@declare("after Shen and van der Schaar 2017", abilities=Can.STATIONS)
class BatchUcb:
    """Read each arm once, then hold the j-th UCB decision for j steps, or until its arm sleeps."""

    @staticmethod
    def build(
        problem: Problem,
        width: WidthSetting = 2.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
    ) -> Policy:
        policy = UnitUcb.new(problem.arms, width, growing=True)
        return UnitRewards.around(policy, below_db, above_db)
