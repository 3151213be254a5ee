"""Inverse fingerprinting: try the beams that served the nearest past users.

It is our reading of the abstracts of Va, Shimizu, Bansal and Heath. With b[i] the beam on which
neighbour i ended, and d the distance in beam widths, the search starts from the prior mean

    guess[a] = lift_db * mean over i of exp(-d(a, b[i])^2 / (2 reach^2)).
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.positions import NearestUsers
from beamcli.policies.rivals.contextual.guided import (
    DeviationSetting,
    GuidedSearch,
    LiftSetting,
    OptimismSetting,
    ReachSetting,
)

_USERS_KEPT = 4096


@declare("after Va, Shimizu, Bansal and Heath", Needs.MANY_USERS)
class Fingerprint(NamedTuple):
    """Search by `gp-ucb`, starting from the beams on which the nearest past users ended.

    With no positions, the latest users stand in.
    """

    lift_db: float
    reach: float
    nearest_users: NearestUsers
    last_beams: np.ndarray
    search: GuidedSearch
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        neighbours: Annotated[int, Interval(ge=1, le=_USERS_KEPT), "Past users who vote."] = 16,
        lift_db: LiftSetting = 10.0,
        reach: ReachSetting = 0.7,
        optimism: OptimismSetting = 1.5,
        deviation_db: DeviationSetting = 8.0,
    ) -> "Fingerprint":
        return Fingerprint(
            float(lift_db),
            float(reach),
            NearestUsers.new(_USERS_KEPT, neighbours),
            np.zeros(_USERS_KEPT, np.int64),
            GuidedSearch.new(problem, optimism, deviation_db),
            scalars(served=False),
        )

    def reset(self, random: Stream) -> None:
        self.nearest_users.clear()
        self.state.served = False
        self.search.reset(random)

    def next_user(self, random: Stream) -> None:
        if self.state.served:
            self.last_beams[self.nearest_users.admit()] = self.recommend()
        self.state.served = False
        self.search.reset(random)

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            lift_db = self.lift_db / len(self.nearest_users.nearest)
            for slot in self.nearest_users.meet(turn.position_m):
                self.search.guess(self.last_beams[slot], lift_db, self.reach)
        return self.search.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.search.update(turn, arm, reading_dbm)
        self.state.served = True

    def recommend(self) -> int:
        return argmax(self.beam_scores())

    def beam_scores(self) -> np.ndarray:
        return self.search.expected_dbm()
