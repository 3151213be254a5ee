"""Position-aided alignment: point at the reported position, and search around there.

This baseline is our own design. Let b be the beam nearest to the line of sight, d the distance in
beam widths, and e the angle in beam widths that the position's error subtends at the station. The
search starts from the prior mean

    guess[a] = lift_db * exp(-d(a, b)^2 / (2 (reach^2 + e^2))).
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.positions import Sightlines
from beamcli.policies.rivals.contextual.guided import (
    DeviationSetting,
    GuidedSearch,
    LiftSetting,
    OptimismSetting,
    ReachSetting,
)


@declare("ours", Needs.CODEBOOK | Needs.POSITION)
class Point(NamedTuple):
    """Search by `gp-ucb`, starting from the beam that points at the user's reported position.

    With a horizon of 0 it recommends that beam. It learns nothing from earlier users.

    error_width_m: the distance at which the position's error subtends one beam width.
    """

    lift_db: float
    reach: float
    error_width_m: float
    sightlines: Sightlines
    search: GuidedSearch

    @staticmethod
    def build(
        problem: Problem,
        lift_db: LiftSetting = 2.0,
        reach: ReachSetting = 2.0,
        optimism: OptimismSetting = 1.5,
        deviation_db: DeviationSetting = 8.0,
    ) -> "Point":
        codebook, sightlines = problem.codebook, Sightlines.new(problem)
        assert codebook is not None
        if not sightlines.known.all():
            raise BeamcliError(
                "point needs to know where the station stands, and this data does not say."
            )
        return Point(
            float(lift_db),
            float(reach),
            float((problem.position_error_m or 0) / np.median(codebook.widths[:, 0])),
            sightlines,
            GuidedSearch.new(problem, optimism, deviation_db),
        )

    def reset(self, random: Stream) -> None:
        self.search.reset(random)

    def see_position(self, turn: Turn) -> None:
        offset_m = self.sightlines.offset_m(turn.station, turn.position_m)
        nearest, distance_m = self.sightlines.aim(turn.station, offset_m)
        reach = math.hypot(self.reach, self.error_width_m / distance_m)
        self.search.guess(nearest, self.lift_db, reach)

    def choose(self, turn: Turn) -> int:
        return self.search.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.search.update(turn, arm, reading_dbm)

    def recommend(self) -> int:
        return argmax(self.beam_scores())

    def beam_scores(self) -> np.ndarray:
        return self.search.beam_scores()
