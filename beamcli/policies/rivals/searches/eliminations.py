"""Interval elimination: read a few beams of an interval, and drop the side that reads lower.

These methods assume that the RSRP has a single peak over the beams' numbers. Each stage keeps 0.618
of the interval in line search elimination (LSE; Yu and Mannor 2011), three quarters in noisy
bisection (Lattimore 2024), and two thirds in the unimodal bandit for the best beam (UB3; Ghosh et
al. 2024).
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.rivals.searches.stages import StagedSearch

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


@declare("Yu and Mannor 2011; our interpretation", Needs.LINE)
class LineSearchElimination(StagedSearch):
    """Golden-section search: read both ends and two inner beams, and drop the weaker side."""

    @staticmethod
    def build(
        problem: Problem, pulls: Annotated[int, Ge(1), "Readings of each beam in a stage."] = 1
    ) -> StagedSearch:
        return StagedSearch.new(problem.arms, scalars(pulls=pulls, low=0.0, high=0.0))

    def first_stage(self, random: Stream) -> None:
        self.narrow(0.0, len(self.statistics.pulls) - 1.0)

    def next_stage(self, turn: Turn) -> None:
        low, high = self.plan.low, self.plan.high
        width = _GOLDEN_SECTION * (high - low)
        if width < 1:
            self.commit()
        elif self.winner() < 2:
            self.narrow(low, low + width)
        else:
            self.narrow(high - width, high)

    def narrow(self, low: float, high: float) -> None:
        self.plan.low, self.plan.high = low, high
        self.open_stage(self.plan.pulls)
        width = _GOLDEN_SECTION * (high - low)
        for position in (low, high - width, low + width, high):
            self.enter(math.floor(position + 0.5))


@declare("Lattimore 2024, chapter 4; our interpretation", Needs.LINE | Needs.HORIZON)
class Bisection(StagedSearch):
    """Read three beams of an interval, and drop an outer quarter once it is clearly weaker.

    The beams are the interval's quartiles. After u readings, the middle one must lead by
    scale * noise * sqrt(24 / u * ln(4 n / (3 d))). Here n is the number of steps that were left at
    the last cut, d = 0.1 / (1 + ceil(ln T / ln(4 / 3))), and T is the horizon.
    """

    @staticmethod
    def build(
        problem: Problem,
        scale: Annotated[
            float, Ge(0), "Multiplies the difference that counts as clear. Lattimore's book has 1."
        ] = 1.0,
    ) -> StagedSearch:
        plan = scalars(
            horizon=problem.horizon,
            scale_db=float(scale * problem.noise_db),
            risk=0.1 / (1 + math.ceil(math.log(problem.horizon) / math.log(4 / 3))),
            low=0.0,
            high=0.0,
            confidence=0.0,
        )
        return StagedSearch.new(problem.arms, plan)

    def first_stage(self, random: Stream) -> None:
        self.narrow(0.0, len(self.statistics.pulls) - 1.0, self.plan.horizon)

    def narrow(self, low: float, high: float, steps_left: int) -> None:
        self.plan.low, self.plan.high = low, high
        self.plan.confidence = math.log(4 * max(1, steps_left) / (3 * self.plan.risk))
        self.open_stage(0)
        for quartile in range(1, 4):
            self.enter(math.floor(low + quartile * (high - low) / 4 + 0.5))

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.record(turn, arm, reading_dbm):
            return
        plan, readings = self.plan, 3 * self.state.passes
        margin_db = plan.scale_db * math.sqrt(24 / readings * plan.confidence)
        low, high, steps_left = plan.low, plan.high, plan.horizon - turn.step - 1
        if self.mean_dbm(1) - self.mean_dbm(2) >= margin_db:
            self.narrow(low, high - (high - low) / 4, steps_left)
        elif self.mean_dbm(1) - self.mean_dbm(0) >= margin_db:
            self.narrow(low + (high - low) / 4, high, steps_left)

    def search_unfinished(self) -> bool:
        return bool(self.plan.high - self.plan.low > 2)


class _Phases(NamedTuple):
    """The plan of UB3: the `pulls` of each beam in each phase, and the steps of the last stage."""

    pulls: np.ndarray
    final_steps: float
    state: Scalars


@declare("Ghosh et al. 2024; our interpretation", Needs.LINE | Needs.HORIZON)
class UnimodalBanditForBestBeam(StagedSearch):
    """Read four beams of an interval, drop the weaker third, and repeat with more readings."""

    @staticmethod
    def build(
        problem: Problem,
        budget: Annotated[
            float, Interval(gt=0, le=1), "The share of the horizon that the search may take."
        ] = 0.2,
    ) -> StagedSearch:
        steps = budget * problem.horizon
        phases = max(0, math.ceil(math.log(problem.arms / 3) / math.log(1.5)))
        # Phase l of P gets (2/3)^(P - l + 1) / 3 of the budget; the first two as much as the third.
        shares = (2 / 3) ** (phases + 1 - np.arange(1, phases + 1).clip(3)) / 3
        pulls = constant(np.maximum(1, shares * steps // 4), np.int64)
        plan = _Phases(pulls, steps / 3, scalars(phase=0, final=False))
        return StagedSearch.new(problem.arms, plan)

    def first_stage(self, random: Stream) -> None:
        self.plan.state.phase = 0
        self.narrow(0, len(self.statistics.pulls) - 1)

    def next_stage(self, turn: Turn) -> None:
        self.plan.state.phase += 1
        if self.plan.state.final:
            self.commit()
        elif self.winner() < 2:
            self.narrow(self.beams[0], self.beams[2])
        else:
            self.narrow(self.beams[1], self.beams[3])

    def narrow(self, first: int, last: int) -> None:
        plan, width = self.plan, last - first + 1
        plan.state.final = width <= 3 or plan.state.phase == len(plan.pulls)
        if plan.state.final:
            self.open_stage(max(1, int(plan.final_steps / width)))
            for beam in range(first, last + 1):
                self.enter(beam)
        else:
            self.open_stage(plan.pulls[plan.state.phase])
            for offset in (0, (width + 2) // 3 - 1, 2 * width // 3, width - 1):
                self.enter(first + offset)
