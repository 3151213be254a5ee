"""Policies that wrap another: restarting it, or mapping its readings to [0, 1]."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies import contract
from beamcli.policies.contract import Policy, Turn

BelowSetting = Annotated[float, Gt(0), "A reading this far under the first maps to 0."]
AboveSetting = Annotated[float, Gt(0), "A reading this far over the first maps to 1."]


class Wrapper(NamedTuple):
    """Hands every method of the contract to `inner`. A subclass keeps its numbers in `state`."""

    inner: Policy
    state: Scalars

    def begin(self, new_user: bool) -> None:
        """Set `state` back for a new episode."""

    def reset(self, random: Stream) -> None:
        self.begin(False)
        self.inner.reset(random)

    def next_user(self, random: Stream) -> None:
        self.begin(True)
        contract.next_user(self.inner, random)

    def choose(self, turn: Turn) -> int:
        return self.inner.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.inner.update(turn, arm, reading_dbm)

    def recommend(self) -> int:
        return self.inner.recommend()

    def recommend_at(self, time: float) -> int:
        return contract.recommend_at(self.inner, time)

    def beam_scores(self) -> np.ndarray:
        return contract.beam_scores(self.inner)

    def finished(self) -> bool:
        return contract.finished(self.inner)

    def chance_within_1db(self) -> float:
        return contract.chance_within_1db(self.inner)

    def probing_beams(self) -> np.ndarray | None:
        return contract.probing_beams(self.inner)

    def fitted_dbm(self) -> np.ndarray | None:
        return contract.fitted_dbm(self.inner)

    def belief(self) -> np.ndarray | None:
        return contract.belief(self.inner)


class Restarting(Wrapper):
    """Starts `inner` anew every `period` readings. What it has learned of a site is kept."""

    @staticmethod
    def around(inner: Policy, period: int) -> "Restarting":
        return Restarting(inner, scalars(period=period, restarts=0, keeps_site=False))

    def begin(self, new_user: bool) -> None:
        self.state.restarts, self.state.keeps_site = 0, new_user

    def choose(self, turn: Turn) -> int:
        if turn.slot == 0:  # The burst's earlier readings are still to come.
            self.restart_if_due(turn)
        return self.inner.choose(self.inner_turn(turn))

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.restart_if_due(turn)
        self.inner.update(self.inner_turn(turn), arm, reading_dbm)

    def inner_turn(self, turn: Turn) -> Turn:
        return turn.at(turn.step % int(self.state.period), turn.detected)

    def restart_if_due(self, turn: Turn) -> None:
        # A period's first step is not played if no station is available.
        if turn.step // self.state.period > self.state.restarts:
            self.state.restarts = turn.step // self.state.period
            if self.state.keeps_site:
                contract.next_user(self.inner, turn.random)
            else:
                self.inner.reset(turn.random)


class UnitRewards(Wrapper):
    """Gives `inner` y = clip((reading - first + below_db) / (below_db + above_db), 0, 1).

    `first` is the episode's first reading, so the mapping uses no true reward.
    """

    @staticmethod
    def around(inner: Policy, below_db: float, above_db: float) -> "UnitRewards":
        below_db, span_db = float(below_db), float(below_db + above_db)
        return UnitRewards(
            inner, scalars(below_db=below_db, span_db=span_db, anchored=False, low_dbm=0.0)
        )

    def begin(self, new_user: bool) -> None:
        self.state.anchored = False

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        state = self.state
        if not state.anchored:
            state.anchored, state.low_dbm = True, reading_dbm - state.below_db
        unit_reward = (reading_dbm - state.low_dbm) / state.span_db
        self.inner.update(turn, arm, min(max(unit_reward, 0.0), 1.0))
