"""What standards do: sweep the beams, then commit."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Problem, Turn, declare
from beamcli.policies.rivals.searches.rounds import Rounds
from beamcli.policies.rivals.searches.spreading import (
    BudgetSetting,
    FineSpacingSetting,
    ReachSetting,
    SpacingSetting,
    Spread,
)


@declare("exhaustive search, as in IEEE 802.11ad's sector sweep")
class Sweep(NamedTuple):
    """Read every beam in turn, then commit to the best mean."""

    beams: int
    pulls: int
    rounds: Rounds

    @staticmethod
    def build(problem: Problem, pulls: Annotated[int, Ge(1), "Readings per beam."] = 1) -> "Sweep":
        return Sweep(problem.arms, pulls, Rounds.new(problem.arms))

    def reset(self, random: Stream) -> None:
        self.rounds.statistics.clear(random)
        self.rounds.start(self.pulls)
        for beam in range(self.beams):
            self.rounds.enter(beam)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.rounds.add(reading_dbm):
            self.rounds.commit(self.rounds.winner())

    def recommend(self) -> int:
        return self.rounds.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.rounds.statistics.means


@declare("after 5G NR's P1 and P2 procedures")
class TwoStage(NamedTuple):
    """Sweep a coarse set of beams, then the winner's neighbours, and commit to the best of those.

    If the coarse sweep would take more than `budget` of the horizon, both spacings and the reach
    grow together until it fits. The fine beams are read fewer times if they would take more too.
    """

    spread: Spread
    fine_pulls: int
    rounds: Rounds
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        spacing: SpacingSetting = 1.3,
        reach: ReachSetting = 0.8,
        fine_spacing: FineSpacingSetting = 0.4,
        fine_pulls: Annotated[int, Ge(1), "Readings per fine beam."] = 2,
        budget: BudgetSetting = 0.33,
    ) -> "TwoStage":
        most = budget * problem.horizon
        spread = Spread.new(problem.separation, spacing, reach, fine_spacing, most)
        fine_pulls = max(1, min(fine_pulls, int(most * len(spread.coarse) / len(spread.fine))))
        return TwoStage(spread, fine_pulls, Rounds.new(problem.arms), scalars(refining=False))

    def reset(self, random: Stream) -> None:
        self.state.refining = False
        self.rounds.statistics.clear(random)
        self.rounds.start(1)
        for beam in self.spread.coarse:
            self.rounds.enter(beam)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.rounds.add(reading_dbm):
            return
        winner = self.rounds.winner()
        if self.state.refining:
            self.rounds.commit(winner)
            return
        self.state.refining = True
        self.rounds.start(self.fine_pulls)
        for beam in self.spread.around(self.spread.coarse[winner]):
            self.rounds.enter(beam)

    def recommend(self) -> int:
        return self.rounds.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.rounds.statistics.means
