"""Policies that wrap another one, to restart it, to sweep its top beams or to scale readings."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from annotated_types import Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies import contract
from beamcli.policies.contract import Policy, Turn

BelowSetting = Annotated[
    float,
    Gt(0),
    "Readings are scaled to [0, 1]. One this far below the episode's first reading becomes 0.",
]
AboveSetting = Annotated[
    float,
    Gt(0),
    "Readings are scaled to [0, 1]. One this far above the episode's first reading becomes 1.",
]

_LARGEST_READING_DB = 1000.0


class Wrapper(NamedTuple):
    """Passes every call on to the policy `inner`. A subclass keeps its own numbers in `state`."""

    inner: Policy
    state: Any

    def begin(self, new_user: bool) -> None:
        """Reset `state` for a new episode."""

    def reset(self, random: Stream) -> None:
        self.begin(False)
        self.inner.reset(random)

    def next_user(self, random: Stream) -> None:
        self.begin(True)
        contract.next_user(self.inner, random)

    def identify_episode(self, station: int, user: int, repeat: int) -> None:
        contract.identify_episode(self.inner, station, user, repeat)

    def see_position(self, turn: Turn) -> None:
        contract.see_position(self.inner, turn)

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

    def search_unfinished(self) -> bool:
        return contract.search_unfinished(self.inner)

    def chance_within_1db(self) -> float:
        return contract.chance_within_1db(self.inner)

    def probing_beams(self) -> np.ndarray | None:
        return contract.probing_beams(self.inner)

    def fitted_dbm(self) -> np.ndarray | None:
        return contract.fitted_dbm(self.inner)

    def belief(self) -> np.ndarray | None:
        return contract.belief(self.inner)


class Restarting(Wrapper):
    """Resets the policy `inner` every `period` readings. What it learned across users is kept."""

    @staticmethod
    def around(inner: Policy, period: int) -> "Restarting":
        return Restarting(inner, scalars(period=period, restarts=0, keeps_site=False))

    def begin(self, new_user: bool) -> None:
        self.state.restarts, self.state.keeps_site = 0, new_user

    def choose(self, turn: Turn) -> int:
        if turn.slot == 0:  # A restart in the middle of a burst would lose its first choices.
            self.restart_if_due(turn)
        return self.inner.choose(self.inner_turn(turn))

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.restart_if_due(turn)
        self.inner.update(self.inner_turn(turn), arm, reading_dbm)

    def inner_turn(self, turn: Turn) -> Turn:
        return turn.at(turn.step % int(self.state.period), turn.detected)

    def restart_if_due(self, turn: Turn) -> None:
        # A period's first step may have been skipped, because no station was available.
        if turn.step // self.state.period > self.state.restarts:
            self.state.restarts = turn.step // self.state.period
            if self.state.keeps_site:
                contract.next_user(self.inner, turn.random)
            else:
                self.inner.reset(turn.random)
            contract.see_position(self.inner, turn)


class _TopBeamsState(NamedTuple):
    """The state of `TopBeams`. Each array has the shape (beams,).

    ranking: the inner policy's scores, with the highest for the beam that it recommends.
    first_step: the step at which the sweep of the top beams begins.
    visits: how often each beam has been chosen from that ranking.
    sums_db, counts: the sum and the number of each beam's detected readings.
    """

    first_step: int
    ranking: np.ndarray
    visits: np.ndarray
    sums_db: np.ndarray
    counts: np.ndarray
    scores: np.ndarray
    flags: Scalars


class TopBeams(Wrapper):
    """3GPP's top-K sweep: from `first_step` on, read the beams in the order of `inner`'s ranking.

    `inner` gets only the readings before that step. Of the beams swept, the one with the highest
    mean reading is recommended. If none was detected, `inner`'s ranking stands.
    """

    @staticmethod
    def around(inner: Policy, beams: int, first_step: int) -> "TopBeams":
        flags = scalars(sweeping=False, ranks_all=False)
        arrays = (np.zeros(beams) for _ in range(5))
        return TopBeams(inner, _TopBeamsState(first_step, *arrays, flags))  # type: ignore[call-arg]

    def begin(self, new_user: bool) -> None:
        state = self.state
        state.flags.sweeping = False
        state.visits.fill(0)
        state.sums_db.fill(0)
        state.counts.fill(0)

    def choose(self, turn: Turn) -> int:
        state = self.state
        if turn.step < state.first_step:
            return self.inner.choose(turn)
        if not state.flags.sweeping:
            self.ask_for_ranking()
            state.flags.sweeping = True
        chosen = 0
        for beam in range(len(state.visits)):
            fewer = state.visits[chosen] - state.visits[beam]
            if fewer > 0 or (fewer == 0 and state.ranking[beam] > state.ranking[chosen]):
                chosen = beam
        state.visits[chosen] += 1
        return chosen

    def ask_for_ranking(self) -> None:
        """Store `inner`'s ranking of the beams, with its recommended beam first.

        If `inner` gives no scores, beams rank by how near their number is to that beam's.
        """
        state, first = self.state, self.inner.recommend()
        scores, highest = contract.beam_scores(self.inner), 0.0
        state.flags.ranks_all = len(scores) == len(state.ranking)
        for beam in range(len(state.ranking)):
            state.ranking[beam] = scores[beam] if state.flags.ranks_all else -abs(beam - first)
            highest = max(highest, state.ranking[beam])
        if 0 <= first < len(state.ranking):
            state.ranking[first] = 2 * highest + 1

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        state = self.state
        if turn.step < state.first_step:
            self.inner.update(turn, arm, reading_dbm)
        if turn.detected and arm < len(state.counts):
            state.sums_db[arm] += reading_dbm
            state.counts[arm] += 1

    def recommend(self) -> int:
        if not self.state.flags.sweeping:
            return self.inner.recommend()
        scores, best = self.beam_scores(), 0
        for beam in range(len(scores)):
            tied = scores[beam] == scores[best]
            ranked_higher = self.state.ranking[beam] > self.state.ranking[best]
            if scores[beam] > scores[best] or (tied and ranked_higher):
                best = beam
        return best

    def beam_scores(self) -> np.ndarray:
        """Rank swept and detected beams first, by mean reading, and the rest as `inner` does."""
        state = self.state
        if not state.flags.sweeping:
            self.ask_for_ranking()
            return state.ranking[: len(state.ranking) if state.flags.ranks_all else 0]
        above_ranking = state.ranking.max() + _LARGEST_READING_DB
        for beam in range(len(state.scores)):
            state.scores[beam] = state.ranking[beam]
            if state.visits[beam] and state.counts[beam]:
                state.scores[beam] = above_ranking + state.sums_db[beam] / state.counts[beam]
        return state.scores[:]

    def chance_within_1db(self) -> float:
        return np.nan if self.state.flags.sweeping else contract.chance_within_1db(self.inner)


class UnitRewards(Wrapper):
    """Scales readings to [0, 1] for a bandit policy `inner` that expects rewards in that range.

    `inner` gets clip((reading - first + below_db) / (below_db + above_db), 0, 1), where `first` is
    the episode's first reading. The scaling therefore uses no true RSRP.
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
