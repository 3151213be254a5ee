"""Policies that wrap another: restarting it, or mapping its readings to [0, 1]."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Policy, Turn, beam_scores, finished

BelowSetting = Annotated[float, Gt(0), "A reading this far under the first maps to 0."]
AboveSetting = Annotated[float, Gt(0), "A reading this far over the first maps to 1."]


class Restarting(NamedTuple):
    """Drops all that `inner` has learnt every `period` steps."""

    inner: Policy
    period: int
    state: Scalars

    @staticmethod
    def around(inner: Policy, period: int) -> "Restarting":
        return Restarting(inner, period, scalars(restarts=0))

    def inner_turn(self, turn: Turn) -> Turn:
        return turn.at(turn.step % self.period, turn.detected)

    def reset(self, random: Stream) -> None:
        self.state.restarts = 0
        self.inner.reset(random)

    def choose(self, turn: Turn) -> int:
        # A period's first step is not played if no station is available.
        if turn.step // self.period > self.state.restarts:
            self.state.restarts = turn.step // self.period
            self.inner.reset(turn.random)
        return self.inner.choose(self.inner_turn(turn))

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.inner.update(self.inner_turn(turn), arm, reading_dbm)

    def recommend(self) -> int:
        return self.inner.recommend()

    def beam_scores(self) -> np.ndarray:
        return beam_scores(self.inner)

    def finished(self) -> bool:
        return finished(self.inner)


class UnitRewards(NamedTuple):
    """Gives `inner` y = clip((reading - first + below_db) / (below_db + above_db), 0, 1).

    `first` is the episode's first reading, so the mapping uses no true reward.
    """

    inner: Policy
    below_db: float
    span_db: float
    state: Scalars

    @staticmethod
    def around(inner: Policy, below_db: float, above_db: float) -> "UnitRewards":
        return UnitRewards(
            inner, below_db, below_db + above_db, scalars(anchored=False, low_dbm=0.0)
        )

    def reset(self, random: Stream) -> None:
        self.state.anchored = False
        self.inner.reset(random)

    def choose(self, turn: Turn) -> int:
        return self.inner.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.state.anchored:
            self.state.anchored = True
            self.state.low_dbm = reading_dbm - self.below_db
        unit_reward = (reading_dbm - self.state.low_dbm) / self.span_db
        self.inner.update(turn, arm, min(max(unit_reward, 0.0), 1.0))

    def recommend(self) -> int:
        return self.inner.recommend()

    def beam_scores(self) -> np.ndarray:
        return beam_scores(self.inner)
