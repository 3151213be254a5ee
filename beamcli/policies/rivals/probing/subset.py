"""The baseline of 3GPP's beam-management studies: read a fixed subset, and keep its best."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import constant
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics, counted_dbm


@declare(
    "the baseline of 3GPP's beam-management studies; our interpretation",
    Needs.PROBING | Needs.HORIZON,
    abilities=Can.PLAN_ROUNDS | Can.TAKE_ANY_READING,
)
class Subset(NamedTuple):
    """Read evenly spaced data beams, as many as there are probes, and rank them by the readings."""

    beams: np.ndarray
    statistics: ArmStatistics

    @staticmethod
    def build(
        problem: Problem,
        size: Annotated[
            int, Ge(0), "The number of different beams, which are read in turn. 0 is one per probe."
        ] = 0,
    ) -> "Subset":
        beams = even_subset(problem, size or max(problem.horizon, 1), problem.set_b)
        return Subset(constant(beams, np.int64), ArmStatistics.new(problem.arms))

    def reset(self, random: Stream) -> None:
        self.statistics.clear(random)

    def choose(self, turn: Turn) -> int:
        return self.beams[turn.step % len(self.beams)]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if arm < len(self.statistics.means):
            self.statistics.add(arm, counted_dbm(reading_dbm, turn.detected))

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means


def even_subset(problem: Problem, count: int, set_b: Sequence[int] = ()) -> np.ndarray:
    """Up to `count` data beams that are spread evenly.

    If the beams lie in one row of directions, they are evenly spaced by number. Otherwise, or if
    `set_b` gives the first beams, each further beam is the farthest from those before it.
    """
    count = min(count, problem.arms)
    in_line = problem.user_beams == 1 and (problem.codebook is None or problem.codebook.in_line)
    if in_line and not set_b:
        return (2 * np.arange(count) + 1) * problem.arms // (2 * count)
    beams = [min(beam, problem.arms - 1) for beam in set_b] or [problem.arms // 2]
    while len(beams) < count:
        distances = problem.separation[beams].min(axis=0).round(4)
        distances[beams] = -1
        beams.append(int(distances.argmax()))
    return np.array(beams)
