"""Adaptive Thompson sampling over quantised rewards (MAMBA; Aykin et al. 2020).

Readings are quantised to levels l, and counts_a counts each level for beam a. At each step the
policy draws q_a ~ Dirichlet(counts_a) for every beam, and reads the beam with the highest mean
level, sum_l l q_a[l].
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt, Interval

from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax, fast_log
from beamcli.policies.contract import Policy, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics
from beamcli.policies.wrappers import AboveSetting, BelowSetting, UnitRewards


@declare("Aykin et al. 2020; our interpretation")
class Mamba(NamedTuple):
    """Thompson sampling: draw a plausible RSRP for each beam, and read the beam with the highest.

    `counts` is (levels, beams). After a reading every count becomes max(1, forget * count), and
    the level seen gains `boost`.
    """

    forget: float
    boost: float
    counts: np.ndarray
    draws: np.ndarray
    totals: np.ndarray
    values: np.ndarray
    statistics: ArmStatistics

    @staticmethod
    def build(
        problem: Problem,
        forget: Annotated[
            float,
            Interval(ge=0, le=1),
            "At each step, the counts of past readings are multiplied by this.",
        ] = 1.0,
        boost: Annotated[
            float, Gt(0), "How much one reading adds to the count of its level."
        ] = 100.0,
        levels: Annotated[
            int, Interval(ge=2, le=64), "Readings are sorted into this many levels."
        ] = 16,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 30.0,
    ) -> Policy:
        counts = aligned(np.ones((levels, problem.arms)))
        draws, totals, values = (aligned(np.zeros(problem.arms)) for _ in range(3))
        policy = Mamba(
            forget, boost, counts, draws, totals, values, ArmStatistics.new(problem.arms)
        )
        return UnitRewards.around(policy, below_db, above_db)

    def reset(self, random: Stream) -> None:
        self.counts[:] = 1
        self.statistics.clear(random)

    def choose(self, turn: Turn) -> int:
        self.totals[:] = 0
        self.values[:] = 0
        for level in range(len(self.counts)):
            draw_gammas(self.counts[level], turn.random, self.draws)
            for beam in range(len(self.draws)):
                self.totals[beam] += self.draws[beam]
                self.values[beam] += np.float32(level) * self.draws[beam]
        for beam in range(len(self.values)):
            self.values[beam] /= self.totals[beam]
        return argmax(self.values)

    def update(self, turn: Turn, arm: int, reward: float) -> None:
        levels, forget = len(self.counts), np.float32(self.forget)
        if forget < 1:
            for counts in self.counts:
                for beam in range(len(counts)):
                    counts[beam] = max(np.float32(1), forget * counts[beam])
        self.counts[min(int(reward * levels), levels - 1), arm] += self.boost
        self.statistics.add(arm, reward)

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means


@kernel
def draw_gammas(shapes: np.ndarray, random: Stream, draws: np.ndarray) -> None:
    """Fill `draws` with Gamma(shape) variates, for shapes of at least 1.

    Most shapes are 1, which gives an exponential variate. The others are drawn by the method of
    Marsaglia and Tsang (2000).
    """
    for index in range(len(draws)):
        draws[index] = 1 - random.uniform()
    for index in range(len(draws)):
        draws[index] = np.float32(1e-12) - fast_log(draws[index])
    for index in range(len(draws)):
        while shapes[index] > 1:
            centre = shapes[index] - 1 / 3
            normal = random.normal()
            cube = (1 + normal / math.sqrt(9 * centre)) ** 3
            height = math.log(1 - random.uniform())
            if cube > 0 and height < normal**2 / 2 + centre * (1 - cube + math.log(cube)):
                draws[index] = centre * cube
                break
