"""Unimodal bandits: OSUB (Combes and Proutiere 2014), and UBA (Hashemi et al. 2018), which stops.

The leader is the beam with the highest mean reading. Among the leader and its two neighbours, the
policy reads the beam with the highest mean + scale noise sqrt(2 ln(times it has led) / pulls).
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.kernels.vector import random_argmax
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics

ScaleSetting = Annotated[float, Ge(0), "Multiplies the confidence bonus."]
HopSetting = Annotated[
    float,
    Interval(ge=0, le=1),
    "The distance to a neighbour, as a share of the codebook. The paper has 0: the adjacent beam.",
]


@declare("Combes and Proutiere 2014, in Gaussian form", Needs.LINE)
class Osub(NamedTuple):
    """Read the best beam so far or one of its two neighbours, whichever has the highest bound.

    The leader itself is read on every third time that it leads.
    """

    scale_db: float
    stride: int
    leads: np.ndarray
    bounds_dbm: np.ndarray
    statistics: ArmStatistics
    state: Scalars

    @staticmethod
    def build(problem: Problem, scale: ScaleSetting = 1.0, hop: HopSetting = 0.14) -> "Osub":
        arms, stride = problem.arms, max(1, round(hop * problem.arms))
        leads, bounds_dbm = np.zeros(arms, np.int64), np.zeros(3, np.float32)
        statistics, state = ArmStatistics.new(arms), scalars(leader=0)
        return Osub(scale * problem.noise_db, stride, leads, bounds_dbm, statistics, state)

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)
        self.leads[:] = 0

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            return turn.random.below(len(self.leads))
        leader = self.state.leader
        self.leads[leader] += 1
        if self.leads[leader] % 3 == 1:
            return leader
        bonus_db = self.scale_db * math.sqrt(2 * math.log(self.leads[leader]))
        for slot in range(3):
            beam = leader + (slot - 1) * self.stride
            if not 0 <= beam < len(self.leads):
                self.bounds_dbm[slot] = -np.inf
            elif self.statistics.pulls[beam] == 0:
                self.bounds_dbm[slot] = np.inf
            else:
                pulls = self.statistics.pulls[beam]
                self.bounds_dbm[slot] = self.statistics.means[beam] + bonus_db / math.sqrt(pulls)
        return leader + (random_argmax(self.bounds_dbm, turn.random) - 1) * self.stride

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        means_dbm, leader = self.statistics.means, self.state.leader
        leading_dbm = means_dbm[leader]
        self.statistics.add(arm, reading_dbm)
        # All beams are compared only if the leader's mean fell, or another beam tied with it.
        if means_dbm[arm] > leading_dbm:
            self.state.leader = arm
        elif arm == leader or means_dbm[arm] == leading_dbm:
            self.state.leader = self.statistics.best()

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means


@declare("Hashemi et al. 2018; our interpretation", Needs.LINE)
class UnimodalBeamAlignment(NamedTuple):
    """Search as `osub` does, and stop at a beam that is far stronger than the mean reading."""

    search: Osub
    threshold: float
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        scale: ScaleSetting = 1.0,
        hop: HopSetting = 0.14,
        threshold: Annotated[
            float,
            Ge(1),
            "The search stops when a reading's linear power is this many times the mean.",
        ] = 20.0,
    ) -> "UnimodalBeamAlignment":
        state = scalars(answer=-1, total_mw=0.0)
        return UnimodalBeamAlignment(Osub.build(problem, scale, hop), threshold, state)

    def reset(self, random: Stream) -> None:
        self.search.reset(random)
        self.state.answer = -1
        self.state.total_mw = 0.0

    def choose(self, turn: Turn) -> int:
        return self.search.choose(turn) if self.state.answer < 0 else self.state.answer

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.search.update(turn, arm, reading_dbm)
        if self.state.answer < 0:
            power_mw = 10 ** (reading_dbm / 10)
            self.state.total_mw += power_mw
            if power_mw >= self.threshold * self.state.total_mw / (turn.step + 1):
                self.state.answer = arm

    def recommend(self) -> int:
        return self.search.recommend()

    def beam_scores(self) -> np.ndarray:
        return self.search.beam_scores()

    def finished(self) -> bool:
        return self.state.answer >= 0
