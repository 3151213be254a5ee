"""The myopic policy for restless good/bad Markov chains (Zhao, Krishnamachari and Liu 2008).

Each arm is good or bad. While an arm is not read, the belief b that it is good changes at each step
to b p_11 + (1 - b) p_01, where p_ij is the chance of going from state i to state j, and good is 1.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Can, Problem, Turn, best_available, declare


@declare(
    "Zhao, Krishnamachari and Liu 2008; we added the learning of transition rates",
    abilities=Can.STATIONS,
)
class Myopic(NamedTuple):
    """Estimate each station's chance of being blocked, and use the best expected RSRP.

    An arm is good (not blocked) or bad. A good arm's RSRP is its entry of `levels_dbm`, and a bad
    arm's is `depth_db` lower. Each reading is assigned to the state whose RSRP is nearer.

    The original knows the levels and the chains, and this version learns them.
    `transitions[arm, from, to]` starts at 1 and counts all steps between an arm's readings. A
    change of state is placed halfway between two readings. An arm also gains `hope_db` for each
    step that it is not read, or one that was bad at first would never be tried again.
    """

    depth_db: float
    probing: bool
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
        depth_db: Annotated[
            float, Gt(0), "The loss that a blocked station is assumed to have."
        ] = 20.0,
        smoothing: Annotated[
            float, Interval(gt=0, le=1), "A new reading's weight in a station's unblocked RSRP."
        ] = 0.1,
        hope_db: Annotated[
            float, Ge(0), "A station's score rises by this at each step that it is not read."
        ] = 0.1,
    ) -> "Myopic":
        arms = problem.arms
        return Myopic(
            depth_db,
            problem.probing,
            smoothing,
            hope_db,
            levels_dbm=np.zeros(arms),
            beliefs=np.zeros(arms),
            last_read=np.zeros(arms),
            transitions=np.ones((arms, 2, 2)),
            scores=aligned(np.zeros(arms)),
            states=np.zeros(arms, int),
        )

    def reset(self, random: Stream) -> None:
        self.levels_dbm[:] = np.inf  # So each arm is read once before any is repeated.
        self.beliefs[:] = 0.5
        self.last_read[:] = -1
        self.transitions[:] = 1

    def expected_dbm(self, arm: int) -> float:
        return self.levels_dbm[arm] - (1 - self.beliefs[arm]) * self.depth_db

    def choose(self, turn: Turn) -> int:
        for arm in range(len(self.scores)):
            unread_steps = turn.step - self.last_read[arm]
            self.scores[arm] = self.expected_dbm(arm) + self.hope_db * unread_steps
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
            # Nothing is blocked on the probe task, where a belief only reflects a reading's age.
            score = self.levels_dbm[arm] if self.probing else self.expected_dbm(arm)
            self.scores[arm] = score if self.last_read[arm] >= 0 else -np.inf
        return argmax(self.scores)
