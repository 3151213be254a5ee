"""Exponential weights for adversarial rewards: Exp3 (Auer et al. 2002), and BREW (Shen, Tekin and
van der Schaar 2016), which holds each of Exp3's choices for a batch of steps.

Arm a is drawn with the chance p_a, and its estimated total loss L_a then grows:

    p_a = exp(-eta L_a) / sum_b exp(-eta L_b),    L_a += loss / p_a.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import fast_exp, largest
from beamcli.policies.contract import Can, Needs, Policy, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics
from beamcli.policies.wrappers import AboveSetting, BelowSetting, UnitRewards

RateSetting = Annotated[float, Gt(0), "Multiplies the learning rate."]


@declare("Auer et al. 2002, as in Zhao's survey", abilities=Can.STATIONS)
class Exp3(NamedTuple):
    """Choose a beam or station at random, favouring those whose readings have been high.

    The loss is 1 minus the reading, after the reading is mapped to [0, 1]. With K arms, draw number
    l has the learning rate eta = rate sqrt(ln K / (l K)). An arm is held for `batch` steps or until
    it becomes unavailable, and its loss is the mean over those steps.
    """

    rate: float
    batch: int
    switch_loss: float
    losses: np.ndarray
    weights: np.ndarray
    statistics: ArmStatistics
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        rate: RateSetting = 1.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
    ) -> Policy:
        return UnitRewards.around(Exp3.new(problem.arms, rate), below_db, above_db)

    @staticmethod
    def new(arms: int, rate: float, batch: int = 1, switch_loss: float = 0.0) -> "Exp3":
        state = scalars(arm=-1, draws=0, chance=1.0, held=0, loss=0.0)
        rate *= math.sqrt(math.log(arms) / arms)
        weights = aligned(np.zeros(arms))
        return Exp3(
            rate, batch, switch_loss, np.zeros(arms), weights, ArmStatistics.new(arms), state
        )

    def reset(self, random: Stream) -> None:
        self.losses[:] = 0
        self.statistics.clear(random)
        self.state.arm = -1
        self.state.draws = 0

    def choose(self, turn: Turn) -> int:
        state, last = self.state, self.state.arm
        if last >= 0:
            if state.held < self.batch and turn.available[last]:
                return last
            self.losses[last] += state.loss / state.held / (1 + self.switch_loss) / state.chance
        self.draw(turn)
        state.held = 0
        state.loss = self.switch_loss if 0 <= last != state.arm else 0.0
        return state.arm

    def draw(self, turn: Turn) -> None:
        """Draw an available arm into `state.arm`, and keep its chance."""
        self.state.draws += 1
        eta, weights = self.rate / math.sqrt(self.state.draws), self.weights
        for arm in range(len(weights)):
            weights[arm] = -eta * self.losses[arm] if turn.available[arm] else -np.inf
        top = largest(weights)
        for arm in range(len(weights)):
            weights[arm] = fast_exp(weights[arm] - top) * np.float32(turn.available[arm])
        total = 0.0
        for arm in range(len(weights)):
            total += float(weights[arm])
        left = turn.random.uniform() * total
        for arm in range(len(weights)):
            if weights[arm] > 0:
                self.state.arm, self.state.chance = arm, weights[arm] / total
                left -= float(weights[arm])
                if left < 0:
                    break

    def update(self, turn: Turn, arm: int, reward: float) -> None:
        self.statistics.add(arm, reward)
        self.state.held += 1
        self.state.loss += 1 - reward

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means


@declare(
    "Shen, Tekin and van der Schaar 2016; our interpretation", Needs.HORIZON, abilities=Can.STATIONS
)
class Brew:
    """Run Exp3, but keep each choice for a batch of steps so as to switch less often.

    With K arms and the horizon T, a batch has (T / (4.5 K ln K))^(1/3) steps. The cost of a switch
    counts as a loss.
    """

    @staticmethod
    def build(
        problem: Problem,
        rate: RateSetting = 1.0,
        stretch: Annotated[float, Gt(0), "Multiplies the length of a batch."] = 1.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
    ) -> Policy:
        arms = problem.arms
        length = (problem.horizon / (4.5 * arms * math.log(max(arms, 2)))) ** (1 / 3)
        switch_loss = problem.switch_cost_db / (below_db + above_db)
        policy = Exp3.new(arms, rate * math.sqrt(2), math.ceil(stretch * length), switch_loss)
        return UnitRewards.around(policy, below_db, above_db)
