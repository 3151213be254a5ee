"""Handover as networks do it: measure the neighbours now and then, and move with hysteresis."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare


@declare("after the A3 event of LTE and NR", Needs.STATIONS)
class Strongest(NamedTuple):
    """Every `period` steps read each other station once; move if one is `hysteresis_db` better.

    The serving station's level is a running average. Losing that station starts a probe at once.
    """

    period: int
    hysteresis_db: float
    smoothing: float
    levels_dbm: np.ndarray
    to_probe: np.ndarray
    now: Scalars

    @staticmethod
    def build(
        problem: Problem,
        period: Annotated[int, Ge(1), "Steps from one probe of the others to the next."] = 50,
        hysteresis_db: Annotated[float, Ge(0), "Lead that another station needs."] = 3.0,
        smoothing: Annotated[float, Interval(gt=0, le=1), "Weight of a new reading."] = 0.3,
    ) -> "Strongest":
        levels_dbm, to_probe = np.zeros(problem.arms), np.zeros(problem.arms, bool)
        now = scalars(serving=0, probing=False, next_probe=0)
        return Strongest(period, hysteresis_db, smoothing, levels_dbm, to_probe, now)

    def reset(self, random: Stream) -> None:
        self.levels_dbm[:] = -np.inf
        self.now.serving = 0
        self.now.probing = False
        self.now.next_probe = 0

    def choose(self, turn: Turn) -> int:
        now = self.now
        if not turn.available[now.serving]:
            self.levels_dbm[now.serving] = -np.inf
        if not now.probing and (turn.step >= now.next_probe or not turn.available[now.serving]):
            now.probing, now.next_probe = True, turn.step + self.period
            self.to_probe[:] = True
            self.to_probe[now.serving] = self.levels_dbm[now.serving] == -np.inf
            for station in range(len(self.to_probe)):
                if self.to_probe[station]:
                    self.levels_dbm[station] = -np.inf
        if now.probing:
            for station in range(len(self.to_probe)):
                if self.to_probe[station] and turn.available[station]:
                    self.to_probe[station] = False
                    return station
            now.probing = False
            self.hand_over(turn)
        return now.serving

    def hand_over(self, turn: Turn) -> None:
        to_beat_dbm = self.levels_dbm[self.now.serving] + self.hysteresis_db
        for station in range(len(self.levels_dbm)):
            if turn.available[station] and self.levels_dbm[station] >= to_beat_dbm:
                self.now.serving, to_beat_dbm = station, self.levels_dbm[station]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.levels_dbm[arm] == -np.inf:
            self.levels_dbm[arm] = reading_dbm
        self.levels_dbm[arm] += self.smoothing * (reading_dbm - self.levels_dbm[arm])

    def recommend(self) -> int:
        return int(np.argmax(self.levels_dbm)) if self.now.probing else self.now.serving
