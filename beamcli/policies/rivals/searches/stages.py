"""Searches in stages. A stage reads a few beams in turn, and its winner decides the next stage."""

from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Turn
from beamcli.policies.inference.arm_statistics import ArmStatistics, counted_dbm, wins_tie


class StagedSearch(NamedTuple):
    """The base of the sweeps and the interval eliminations.

    A subclass opens its first stage in `first_stage`. When a stage ends, its `next_stage` opens
    another or calls `commit`. A search that has committed reads its answer from then on, or stops
    if the task allows that.

    plan: the subclass's own settings, tables and variables.
    beams: the beams of the present stage, in the first `state.entered` entries. A beam's index in
        this list is its place.
    sums_db: the sum of this stage's readings at each of those places.
    statistics: each beam's mean reading over the whole episode, which gives the recommendation.
    """

    plan: Any
    beams: np.ndarray
    sums_db: np.ndarray
    statistics: ArmStatistics
    state: Scalars

    @staticmethod
    def new(arms: int, plan: Any) -> "StagedSearch":
        places = max(arms, 4)  # An elimination reads four points, however few the beams are.
        state = scalars(entered=0, place=0, passes=0, pulls=0, committed=False)
        beams, sums_db = np.zeros(places, np.int64), np.zeros(places)
        return StagedSearch(plan, beams, sums_db, ArmStatistics.new(arms), state)

    def first_stage(self, random: Stream) -> None:
        raise NotImplementedError

    def next_stage(self, turn: Turn) -> None:
        raise NotImplementedError

    def open_stage(self, pulls: int) -> None:
        """Open an empty stage that ends after `pulls` readings of each beam, or never if 0."""
        self.state.entered = self.state.place = self.state.passes = 0
        self.state.pulls = pulls

    def enter(self, beam: int) -> None:
        place = self.state.entered
        self.beams[place] = beam
        self.sums_db[place] = 0
        self.state.entered += 1

    def mean_dbm(self, place: int) -> float:
        """Return this stage's mean reading of `beams[place]`, or -inf if it has none yet."""
        pulls = self.state.passes + (place < self.state.place)
        return self.sums_db[place] / pulls if pulls else -np.inf

    def winner(self) -> int:
        """Return the index in `beams` of the beam with the highest mean reading in this stage."""
        best, best_dbm, key = 0, self.mean_dbm(0), self.statistics.key[0]
        for place in range(1, self.state.entered):
            mean_dbm = self.mean_dbm(place)
            lead_db = mean_dbm - best_dbm
            if lead_db > 0 or (lead_db == 0 and wins_tie(key, self.beams[place], self.beams[best])):
                best, best_dbm = place, mean_dbm
        return best

    def commit(self) -> None:
        """End the search with the winner of the present stage."""
        beam = self.beams[self.winner()]
        self.open_stage(0)
        self.enter(beam)
        self.state.committed = True

    def record(self, turn: Turn, arm: int, reading_dbm: float) -> bool:
        """Add a reading of the stage's next beam, and return whether that beam was its last."""
        state, value_dbm = self.state, counted_dbm(reading_dbm, turn.detected)
        self.statistics.add(arm, value_dbm)
        self.sums_db[state.place] += value_dbm
        state.place += 1
        if state.place < state.entered:
            return False
        state.place, state.passes = 0, state.passes + 1
        return True

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)
        self.state.committed = False
        self.first_stage(random)

    def choose(self, turn: Turn) -> int:
        if turn.slot == 0:
            return self.beams[self.state.place]
        return self.beams[(self.state.place + turn.slot) % self.state.entered]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.record(turn, arm, reading_dbm) and self.state.passes == self.state.pulls:
            self.next_stage(turn)

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means

    def finished(self) -> bool:
        return self.state.committed

    def search_unfinished(self) -> bool:
        return not self.state.committed
