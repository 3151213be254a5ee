"""Interval elimination for one peak: read a few points of an interval, and drop a weaker side.

LSE (Yu and Mannor 2011) keeps 0.618 of the interval each round, noisy bisection (Lattimore 2024)
three quarters, and UB3 (Ghosh et al. 2024) two thirds.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.rivals.searches.rounds import Rounds

_GOLDEN = (math.sqrt(5) - 1) / 2


@declare("Yu and Mannor 2011; our reading", Needs.LINE)
class Lse(NamedTuple):
    """Golden-section search: read both ends and two inner points, and drop the weaker side."""

    beams: int
    pulls: int
    rounds: Rounds
    state: Scalars

    @staticmethod
    def build(
        problem: Problem, pulls: Annotated[int, Ge(1), "Readings per point and round."] = 1
    ) -> "Lse":
        return Lse(problem.arms, pulls, Rounds.new(problem.arms), scalars(low=0.0, high=0.0))

    def reset(self, random: Stream) -> None:
        self.rounds.statistics.clear(random)
        self.narrow(0.0, self.beams - 1.0)

    def narrow(self, low: float, high: float) -> None:
        self.state.low, self.state.high = low, high
        self.rounds.start(self.pulls)
        for position in (low, high - _GOLDEN * (high - low), low + _GOLDEN * (high - low), high):
            self.rounds.enter(position)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.rounds.add(reading_dbm):
            winner, width = self.rounds.winner(), _GOLDEN * (self.state.high - self.state.low)
            if width < 1:
                self.rounds.commit(winner)
            elif winner < 2:
                self.narrow(self.state.low, self.state.low + width)
            else:
                self.narrow(self.state.high - width, self.state.high)

    def recommend(self) -> int:
        return self.rounds.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.rounds.statistics.means


@declare("Lattimore 2024, chapter 4; our reading", Needs.LINE | Needs.HORIZON)
class Bisection(NamedTuple):
    """Cycle over the quartiles, and cut an outer quarter once the middle beats it with confidence.

    After u readings the margin is scale * noise * sqrt(24 / u * ln(4 n / (3 d))), with n the steps
    left when the interval was last cut and d = 0.1 / (1 + ceil(ln T / ln(4 / 3))).
    """

    beams: int
    horizon: int
    scale_db: float
    risk: float
    rounds: Rounds
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        scale: Annotated[float, Ge(0), "Factor on the margin; the book's is 1."] = 1.0,
    ) -> "Bisection":
        risk = 0.1 / (1 + math.ceil(math.log(problem.horizon) / math.log(4 / 3)))
        state = scalars(low=0.0, high=0.0, confidence=0.0)
        scale_db = scale * problem.noise_db
        return Bisection(
            problem.arms, problem.horizon, scale_db, risk, Rounds.new(problem.arms), state
        )

    def reset(self, random: Stream) -> None:
        self.rounds.statistics.clear(random)
        self.narrow(0.0, self.beams - 1.0, self.horizon)

    def narrow(self, low: float, high: float, steps_left: int) -> None:
        self.state.low, self.state.high = low, high
        self.state.confidence = math.log(4 * max(1, steps_left) / (3 * self.risk))
        self.rounds.start(0)
        for quartile in range(1, 4):
            self.rounds.enter(low + quartile * (high - low) / 4)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.rounds.add(reading_dbm)
        if self.rounds.state.slot > 0:
            return
        passes, sums_db = self.rounds.state.passes, self.rounds.sums_db
        margin_db = self.scale_db * math.sqrt(24 / (3 * passes) * self.state.confidence)
        low, high, steps_left = self.state.low, self.state.high, self.horizon - turn.step - 1
        if (sums_db[1] - sums_db[2]) / passes >= margin_db:
            self.narrow(low, high - (high - low) / 4, steps_left)
        elif (sums_db[1] - sums_db[0]) / passes >= margin_db:
            self.narrow(low + (high - low) / 4, high, steps_left)

    def recommend(self) -> int:
        return self.rounds.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.rounds.statistics.means


@declare("Ghosh et al. 2024; our reading", Needs.LINE | Needs.HORIZON)
class Ub3(NamedTuple):
    """Read four points of a window and drop a third of it, in phases of growing budget."""

    beams: int
    phase_pulls: np.ndarray
    final_budget: float
    rounds: Rounds
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        budget: Annotated[float, Interval(gt=0, le=1), "Share of the horizon to explore."] = 0.2,
    ) -> "Ub3":
        steps = budget * problem.horizon
        phases = max(0, math.ceil(math.log(problem.arms / 3) / math.log(1.5)))
        # Phase l of P gets (2/3)^(P - l + 1) / 3 of the budget; the first two as much as the third.
        shares = (2 / 3) ** (phases + 1 - np.arange(1, phases + 1).clip(3)) / 3
        phase_pulls = constant(np.maximum(1, shares * steps // 4), np.int64)
        state = scalars(phase=0, final=False)
        return Ub3(problem.arms, phase_pulls, steps / 3, Rounds.new(problem.arms), state)

    def reset(self, random: Stream) -> None:
        self.rounds.statistics.clear(random)
        self.state.phase = 0
        self.narrow(0, self.beams - 1)

    def narrow(self, first: int, last: int) -> None:
        width = last - first + 1
        self.state.final = width <= 3 or self.state.phase == len(self.phase_pulls)
        if self.state.final:
            self.rounds.start(max(1, int(self.final_budget / width)))
            for arm in range(first, last + 1):
                self.rounds.enter(arm)
        else:
            self.rounds.start(self.phase_pulls[self.state.phase])
            for offset in (0, (width + 2) // 3 - 1, 2 * width // 3, width - 1):
                self.rounds.enter(first + offset)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.rounds.add(reading_dbm):
            winner, points = self.rounds.winner(), self.rounds.arms
            self.state.phase += 1
            if self.state.final:
                self.rounds.commit(winner)
            elif winner < 2:
                self.narrow(points[0], points[2])
            else:
                self.narrow(points[1], points[3])

    def recommend(self) -> int:
        return self.rounds.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.rounds.statistics.means
