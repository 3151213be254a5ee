"""Indexed minimum empirical divergence for multimodal bandits (IMED-MB; Saber and Maillard 2024).

A beam a with N_a readings has the index below. The policy reads the beam whose index is lowest.

    index_a = N_a min((best mean - mean_a)^2 / (2 noise^2), ln N_a) + ln N_a
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax, random_argmax
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics


@declare("Saber and Maillard 2024; our interpretation", Needs.LINE)
class ImedMb(NamedTuple):
    """Read every beam once, and then explore only the strongest peaks and their neighbours.

    A peak is a beam whose mean is not under its two neighbours'. If there are fewer than `peaks` of
    them, every beam competes.
    """

    peaks: int
    noise_db: float
    order: np.ndarray
    heights_dbm: np.ndarray
    scores: np.ndarray
    statistics: ArmStatistics

    @staticmethod
    def build(
        problem: Problem, peaks: Annotated[int, Ge(1), "The assumed number of peaks."] = 10
    ) -> "ImedMb":
        arms = problem.arms
        heights_dbm, scores = aligned(np.zeros(arms)), aligned(np.zeros(arms))
        return ImedMb(
            peaks, problem.noise_db, np.arange(arms), heights_dbm, scores, ArmStatistics.new(arms)
        )

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)
        random.shuffled(self.order)

    def choose(self, turn: Turn) -> int:
        beams, means = len(self.order), self.statistics.means
        if turn.step < beams:
            return self.order[turn.step]
        found = 0
        for beam in range(beams):
            peak = means[beam] >= max(means[max(beam - 1, 0)], means[min(beam + 1, beams - 1)])
            self.heights_dbm[beam] = means[beam] if peak else -np.inf
            self.scores[beam] = -np.inf
            found += peak
        best_dbm = means[argmax(self.heights_dbm)]
        if found < self.peaks:
            self.score(0, beams, best_dbm)
        else:
            for _ in range(self.peaks):
                top = argmax(self.heights_dbm)
                self.heights_dbm[top] = -np.inf
                self.score(max(top - 1, 0), min(top + 2, beams), best_dbm)
        return random_argmax(self.scores, turn.random)

    def score(self, first: int, end: int, best_dbm: float) -> None:
        """Set `scores[first:end]` to minus those beams' indices."""
        for beam in range(first, end):
            pulls = self.statistics.pulls[beam]
            divergence = ((best_dbm - self.statistics.means[beam]) / self.noise_db) ** 2 / 2
            self.scores[beam] = 0 - (pulls * min(divergence, math.log(pulls)) + math.log(pulls))

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.statistics.add(arm, reading_dbm)

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means
