"""The myopic policy for restless good/bad Markov chains (Zhao, Krishnamachari and Liu 2008).

With b the belief that an arm is good, b <- b p_11 + (1 - b) p_01 at each step that it is not read.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Can, Problem, Turn, best_available, declare


@declare("Zhao, Krishnamachari and Liu 2008; learning the chains is ours", abilities=Can.STATIONS)
class Myopic(NamedTuple):
    """Play the arm with the highest expected reward now, given the belief that it is good.

    A good arm pays its level and a bad one `depth_db` less; a reading is taken for the nearer.
    `transitions[arm, from, to]` counts steps between an arm's readings, from 1 each, with a change
    put halfway; good is 1. Back-to-back readings alone would never show how long bad lasts.
    The source knows the levels. Here they are learnt, so an arm gains `hope_db` for each step
    that it is not read: otherwise one first seen while bad would never be tried again.
    """

    depth_db: float
    smoothing: float
    hope_db: float
    levels_dbm: np.ndarray
    beliefs: np.ndarray
    last_read: np.ndarray
    transitions: np.ndarray
    scores: np.ndarray
    states: np.ndarray

    @staticmethod
    def build(
        problem: Problem,
        depth_db: Annotated[float, Gt(0), "How much less a bad arm pays."] = 20.0,
        smoothing: Annotated[float, Interval(gt=0, le=1), "Weight of a new good reading."] = 0.1,
        hope_db: Annotated[float, Ge(0), "Bonus per step since an arm was read."] = 0.1,
    ) -> "Myopic":
        arms = problem.arms
        levels_dbm, beliefs, last_read = np.zeros((3, arms))
        transitions, scores, states = (
            np.ones((arms, 2, 2)),
            aligned(np.zeros(arms)),
            np.zeros(arms, int),
        )
        return Myopic(
            depth_db,
            smoothing,
            hope_db,
            levels_dbm,
            beliefs,
            last_read,
            transitions,
            scores,
            states,
        )

    def reset(self, random: Stream) -> None:
        self.levels_dbm[:] = np.inf  # Until an arm is read, which makes it go first.
        self.beliefs[:] = 0.5
        self.last_read[:] = -1
        self.transitions[:] = 1

    def expected_dbm(self, arm: int) -> float:
        return self.levels_dbm[arm] - (1 - self.beliefs[arm]) * self.depth_db

    def choose(self, turn: Turn) -> int:
        for arm in range(len(self.scores)):
            self.scores[arm] = self.expected_dbm(arm) + self.hope_db * (
                turn.step - self.last_read[arm]
            )
        return best_available(self.scores, turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not reading_dbm - self.depth_db / 2 <= self.levels_dbm[arm] < np.inf:
            self.levels_dbm[arm] = reading_dbm
        state = int(reading_dbm >= self.levels_dbm[arm] - self.depth_db / 2)
        self.levels_dbm[arm] += state * self.smoothing * (reading_dbm - self.levels_dbm[arm])
        if self.last_read[arm] >= 0:
            before, between = self.states[arm], turn.step - self.last_read[arm] - 1
            self.transitions[arm, before, state] += 1
            self.transitions[arm, before, before] += between if state == before else between / 2
        self.states[arm], self.beliefs[arm], self.last_read[arm] = state, state, turn.step
        for other in range(len(self.beliefs)):
            counts, belief = self.transitions[other], self.beliefs[other]
            stays_good = counts[1, 1] / (counts[1, 0] + counts[1, 1])
            turns_good = counts[0, 1] / (counts[0, 0] + counts[0, 1])
            self.beliefs[other] = belief * stays_good + (1 - belief) * turns_good

    def recommend(self) -> int:
        for arm in range(len(self.scores)):
            self.scores[arm] = self.expected_dbm(arm) if self.last_read[arm] >= 0 else -np.inf
        return argmax(self.scores)
