"""UCB that remembers only its latest readings."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.contract import Can, Problem, Turn, best_available, declare
from beamcli.policies.inference.arm_statistics import strongest, tie_key


@declare("Garivier and Moulines 2011", abilities=Can.STATIONS)
class SlidingUcb(NamedTuple):
    """Maximise mean + scale_db sqrt(ln min(t, window) / pulls), over the last `window` readings."""

    scale_db: float
    past_arms: np.ndarray
    past_dbm: np.ndarray
    pulls: np.ndarray
    sums_db: np.ndarray
    means_dbm: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        window: Annotated[int, Ge(1), "Readings remembered."] = 1000,
        scale_db: Annotated[float, Ge(0), "The assumed range of rewards."] = 5.0,
    ) -> "SlidingUcb":
        window = min(window, problem.horizon)
        pulls, means_dbm, scores = (aligned(np.zeros(problem.arms)) for _ in range(3))
        past_arms, past_dbm = np.zeros(window, np.int64), np.zeros(window)
        sums_db, state = np.zeros(problem.arms), scalars(readings=0, key=np.uint64(0))
        return SlidingUcb(scale_db, past_arms, past_dbm, pulls, sums_db, means_dbm, scores, state)

    def reset(self, random: Stream) -> None:
        self.state.readings, self.state.key = 0, tie_key(random)
        self.pulls[:] = 0
        self.sums_db[:] = 0
        self.means_dbm[:] = -np.inf

    def choose(self, turn: Turn) -> int:
        remembered = min(turn.step + 1, len(self.past_arms))
        bonus_db = np.float32(self.scale_db * math.sqrt(math.log(remembered)))
        for arm in range(len(self.scores)):
            score = self.means_dbm[arm] + bonus_db / np.sqrt(max(self.pulls[arm], np.float32(1)))
            self.scores[arm] = score if self.pulls[arm] > 0 else np.float32(np.inf)
        return best_available(self.scores, turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        # Not `turn.step`: a step with no station available gives no reading.
        slot = self.state.readings % len(self.past_arms)
        if self.state.readings >= len(self.past_arms):
            self.weigh(self.past_arms[slot], self.past_dbm[slot], -1)
        self.past_arms[slot], self.past_dbm[slot] = arm, reading_dbm
        self.weigh(arm, reading_dbm, 1)
        self.state.readings += 1

    def weigh(self, arm: int, reading_dbm: float, weight: int) -> None:
        self.pulls[arm] += weight
        self.sums_db[arm] += weight * reading_dbm
        self.means_dbm[arm] = self.sums_db[arm] / self.pulls[arm] if self.pulls[arm] else -np.inf

    def recommend(self) -> int:
        return strongest(self.means_dbm, self.state.key)

    def beam_scores(self) -> np.ndarray:
        return self.means_dbm
