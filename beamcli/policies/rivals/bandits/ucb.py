"""Upper confidence bounds (UCB; Auer, Cesa-Bianchi and Fischer 2002), and their variants.

Each variant reads the beam or station with the highest mean + sqrt(c ln t / pulls), where `pulls`
counts its readings. The variants differ in c and t. `sliding-ucb` forgets old readings (Garivier
and Moulines 2011), and `auer` skips sleeping stations (Kleinberg, Niculescu-Mizil and Sharma 2010).
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import random_argmax
from beamcli.policies.contract import Can, Needs, Policy, Problem, Turn, best_available, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics, counted_dbm, strongest, tie_key
from beamcli.policies.wrappers import AboveSetting, BelowSetting, UnitRewards


@declare(
    "Auer et al. 2002, as in Qin et al. 2025",
    Needs.HORIZON,
    abilities=Can.OBEY_MASK | Can.TAKE_ANY_READING,
)
class Ucb(NamedTuple):
    """Read every beam once, and then always the beam with the highest upper confidence bound.

    `indices` holds each beam's bound, which is infinite for an unread beam. T is the horizon.
    """

    bonus_db: float
    order: np.ndarray
    indices: np.ndarray
    scores: np.ndarray
    statistics: ArmStatistics

    @staticmethod
    def build(
        problem: Problem,
        scale_db: Annotated[
            float, Ge(0), "A bound is mean + scale_db sqrt(2 ln T / readings). The paper has 1."
        ] = 1.0,
    ) -> "Ucb":
        bonus_db = scale_db * math.sqrt(2 * math.log(problem.horizon))
        arms = problem.arms
        indices, scores = aligned(np.zeros(arms)), aligned(np.zeros(arms))
        return Ucb(bonus_db, np.arange(arms), indices, scores, ArmStatistics.new(arms))

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)
        self.indices.fill(np.inf)
        random.shuffled(self.order)

    def choose(self, turn: Turn) -> int:
        if turn.masked:
            for arm in range(len(self.scores)):
                self.scores[arm] = self.indices[arm]
            return best_available(self.scores, turn)
        if turn.step < len(self.order) and not self.statistics.pulls[self.order[turn.step]]:
            return self.order[turn.step]
        return random_argmax(self.indices, turn.random)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.statistics.add(arm, counted_dbm(reading_dbm, turn.detected))
        # Most readings are a beam's first, and skipping the root there saves 2 ns a step.
        pulls = self.statistics.pulls[arm]
        bonus_db = self.bonus_db if pulls == 1 else self.bonus_db / math.sqrt(pulls)
        self.indices[arm] = self.statistics.means[arm] + bonus_db

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means


@declare("Garivier and Moulines 2011", abilities=Can.STATIONS)
class SlidingUcb(NamedTuple):
    """Run UCB on only the last `window` readings, so that it can follow a changing channel.

    A beam's bound is mean + scale_db sqrt(ln min(t, window) / pulls).
    """

    scale_db: float
    past_arms: np.ndarray
    past_dbm: np.ndarray
    pulls: np.ndarray
    sums_db: np.ndarray
    means_dbm: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        window: Annotated[int, Ge(1), "The number of readings that are remembered."] = 1000,
        scale_db: Annotated[float, Ge(0), "The assumed range of the true RSRP."] = 5.0,
    ) -> "SlidingUcb":
        window = min(window, problem.horizon)
        pulls, means_dbm, scores = (aligned(np.zeros(problem.arms)) for _ in range(3))
        past_arms, past_dbm = np.zeros(window, np.int64), np.zeros(window)
        sums_db, state = np.zeros(problem.arms), scalars(readings=0, key=np.uint64(0))
        return SlidingUcb(scale_db, past_arms, past_dbm, pulls, sums_db, means_dbm, scores, state)

    def reset(self, random: Stream) -> None:
        self.state.readings, self.state.key = 0, tie_key(random)
        self.pulls[:] = 0
        self.sums_db[:] = 0
        self.means_dbm[:] = -np.inf

    def choose(self, turn: Turn) -> int:
        remembered = min(turn.step + 1, len(self.past_arms))
        bonus_db = np.float32(self.scale_db * math.sqrt(math.log(remembered)))
        for arm in range(len(self.scores)):
            score = self.means_dbm[arm] + bonus_db / np.sqrt(max(self.pulls[arm], np.float32(1)))
            self.scores[arm] = score if self.pulls[arm] > 0 else np.float32(np.inf)
        return best_available(self.scores, turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        # `turn.step` would not do here, as a step with no available station gives no reading.
        slot = self.state.readings % len(self.past_arms)
        if self.state.readings >= len(self.past_arms):
            self.weigh(self.past_arms[slot], self.past_dbm[slot], -1)
        self.past_arms[slot], self.past_dbm[slot] = arm, reading_dbm
        self.weigh(arm, reading_dbm, 1)
        self.state.readings += 1

    def weigh(self, arm: int, reading_dbm: float, weight: int) -> None:
        """Add a reading to the arm's mean with the weight 1, or remove it with the weight -1."""
        self.pulls[arm] += weight
        self.sums_db[arm] += weight * reading_dbm
        self.means_dbm[arm] = self.sums_db[arm] / self.pulls[arm] if self.pulls[arm] else -np.inf

    def recommend(self) -> int:
        return strongest(self.means_dbm, self.state.key)

    def beam_scores(self) -> np.ndarray:
        return self.means_dbm


WidthSetting = Annotated[
    float, Ge(0), "The constant c in the bonus sqrt(c ln t / n), for n readings in t steps."
]


class UnitUcb(NamedTuple):
    """Maximise mean + sqrt(width ln t / pulls) at step t, on readings that are mapped to [0, 1].

    If `growing`, the j-th decision is held for j steps, or until its station is unavailable.
    """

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


@declare("Auer et al. 2002, as in Zhao's survey", abilities=Can.STATIONS)
class SurveyUcb:
    """Run UCB as Zhao's survey defines it, on readings that are scaled to [0, 1]."""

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
    """Run UCB among only the stations that are available at each step."""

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
    """Run UCB, but keep its first choice for one step, its second for two, and so on."""

    @staticmethod
    def build(
        problem: Problem,
        width: WidthSetting = 2.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
    ) -> Policy:
        policy = UnitUcb.new(problem.arms, width, growing=True)
        return UnitRewards.around(policy, below_db, above_db)
