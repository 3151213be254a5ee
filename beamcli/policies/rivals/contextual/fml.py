"""Fast machine learning (FML): a bandit of its own for each square of the map.

It is our interpretation of the abstract of Asadi et al. (2018). After t readings in all, a beam is
under-explored in a cell if it was read there at most explore * t^exponent * ln t times.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import random_argmax
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import strongest, tie_key
from beamcli.policies.rivals.searches.spreading import Spread

# The map repeats after this many cells along each axis, which bounds the memory.
_CELLS_ACROSS = 64


@declare("after Asadi et al. 2018", Needs.MANY_USERS)
class FastMachineLearning(NamedTuple):
    """Keep a mean RSRP per beam in each square cell of the map, and use the cell's best beam.

    A beam that was read too seldom in the user's cell is read first, with ties broken at random.
    If users report no positions, the whole map is one cell.

    beams: the spaced subset of the codebook that the policy uses.
    pulls, means_dbm: (cells, beams of that subset), the number of readings and their mean.
    """

    cell_m: float
    explore: float
    exponent: float
    beams: np.ndarray
    pulls: np.ndarray
    means_dbm: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        cell_m: Annotated[float, Gt(0), "Length of a cell's side."] = 5.0,
        spacing: Annotated[
            float, Gt(0), "Only beams that lie this many beam widths apart are used."
        ] = 1.4,
        explore: Annotated[
            float,
            Ge(0),
            "A beam is explored until it has explore * t^exponent * ln t of the t readings.",
        ] = 0.001,
        exponent: Annotated[
            float, Interval(ge=0, le=1), "The exponent in the formula of `explore`."
        ] = 0.4,
    ) -> "FastMachineLearning":
        beams = Spread.new(problem.separation, spacing, 0, spacing, problem.arms).coarse
        shape = _CELLS_ACROSS**2, len(beams)
        return FastMachineLearning(
            float(cell_m),
            float(explore),
            float(exponent),
            beams,
            np.zeros(shape, np.int64),
            aligned(np.zeros(shape)),
            aligned(np.zeros(len(beams))),
            scalars(readings=0, cell=0, choice=0, key=np.uint64(0)),
        )

    def reset(self, random: Stream) -> None:
        self.pulls.fill(0)
        self.means_dbm.fill(-np.inf)
        self.state.readings, self.state.key = 0, tie_key(random)

    def next_user(self, random: Stream) -> None:
        """Keep all statistics, because a new user differs from the last only by its cell."""

    def choose(self, turn: Turn) -> int:
        state, time = self.state, self.state.readings + 1
        state.cell = 0
        for place_m in turn.position_m[:2]:
            index = math.floor(place_m / self.cell_m) % _CELLS_ACROSS
            state.cell = state.cell * _CELLS_ACROSS + index
        due = self.explore * time**self.exponent * math.log(time)
        for choice in range(len(self.beams)):
            neglected = self.pulls[state.cell, choice] <= due
            self.scores[choice] = np.inf if neglected else self.means_dbm[state.cell, choice]
        state.choice = random_argmax(self.scores, turn.random)
        return self.beams[state.choice]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        place = self.state.cell, self.state.choice
        self.state.readings += 1
        self.pulls[place] += 1
        mean_dbm = self.means_dbm[place] if self.pulls[place] > 1 else reading_dbm
        self.means_dbm[place] = mean_dbm + (reading_dbm - mean_dbm) / self.pulls[place]

    def recommend(self) -> int:
        return self.beams[strongest(self.means_dbm[self.state.cell], self.state.key)]
