"""Handover as networks do it: measure the neighbours now and then, and move with hysteresis."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import tie_key, wins_tie


@declare("after the A3 event of LTE and NR", Needs.STATIONS)
class Strongest(NamedTuple):
    """Read the other stations every `period` steps, and move to one that is clearly stronger.

    The serving station's level is a running average. If that station is lost, the others are read
    at once.
    """

    period: int
    hysteresis_db: float
    smoothing: float
    levels_dbm: np.ndarray
    to_probe: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        period: Annotated[int, Ge(1), "Steps between readings of the other stations."] = 50,
        hysteresis_db: Annotated[
            float, Ge(0), "Another station must be this much stronger before the user moves to it."
        ] = 3.0,
        smoothing: Annotated[
            float, Interval(gt=0, le=1), "A new reading's weight in a station's running mean."
        ] = 0.3,
    ) -> "Strongest":
        levels_dbm, to_probe = np.zeros(problem.arms), np.zeros(problem.arms, bool)
        state = scalars(serving=0, probing=False, next_probe=0, key=np.uint64(0))
        return Strongest(period, hysteresis_db, smoothing, levels_dbm, to_probe, state)

    def reset(self, random: Stream) -> None:
        self.levels_dbm[:] = -np.inf
        self.state.serving = 0
        self.state.probing = False
        self.state.next_probe, self.state.key = 0, tie_key(random)

    def choose(self, turn: Turn) -> int:
        state = self.state
        if not turn.available[state.serving]:
            self.levels_dbm[state.serving] = -np.inf
        is_due = turn.step >= state.next_probe or not turn.available[state.serving]
        if is_due and not state.probing:
            state.probing, state.next_probe = True, turn.step + self.period
            self.to_probe[:] = True
            self.to_probe[state.serving] = self.levels_dbm[state.serving] == -np.inf
            for station in range(len(self.to_probe)):
                if self.to_probe[station]:
                    self.levels_dbm[station] = -np.inf
        if state.probing:
            for station in range(len(self.to_probe)):
                if self.to_probe[station] and turn.available[station]:
                    self.to_probe[station] = False
                    return station
            state.probing = False
            self.hand_over(turn)
        return state.serving

    def hand_over(self, turn: Turn) -> None:
        best = self.strongest(turn.available)
        if self.levels_dbm[best] >= self.levels_dbm[self.state.serving] + self.hysteresis_db:
            self.state.serving = best

    def strongest(self, among: np.ndarray) -> int:
        best, levels_dbm = -1, self.levels_dbm
        for station in range(len(levels_dbm)):
            if not among[station]:
                continue
            tied = best >= 0 and levels_dbm[station] == levels_dbm[best]
            stronger = best < 0 or levels_dbm[station] > levels_dbm[best]
            if stronger or (tied and wins_tie(self.state.key, station, best)):
                best = station
        return best

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.levels_dbm[arm] == -np.inf:
            self.levels_dbm[arm] = reading_dbm
        self.levels_dbm[arm] += self.smoothing * (reading_dbm - self.levels_dbm[arm])

    def recommend(self) -> int:
        if self.state.probing:
            return self.strongest(self.levels_dbm > -np.inf)
        return self.state.serving
