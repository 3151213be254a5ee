"""Beam sweeping, as in IEEE 802.11ad's sector sweep and 5G NR's procedures P1 to P3.

Each stage reads a set of beams and keeps the argmax of their mean readings: all beams at once,
coarse and then fine ones, or those of one end at a time.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import strongest
from beamcli.policies.inference.correlations import end_separations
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


_STATION, _USER, _STATION_FINE, _USER_FINE, _FINAL = range(5)


@declare("after IEEE 802.11ad's sector sweep and beam combining, and 5G NR's P1 to P3", Needs.PAIRS)
class OneEndAtATime(NamedTuple):
    """Sweep the station, then the user, refine each in turn, and commit to the best of a few pairs.

    The sweeps are those of `two-stage`, and each holds the other end at its last winner. The
    standards listen to the first with a wide beam, which these codebooks lack. So the user holds
    a random coarse beam, or in turn `listeners` of them, evenly spread.
    """

    station: Spread
    user: Spread
    listeners: int
    finalists: int
    pulls: int
    rounds: Rounds
    candidates_dbm: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        spacing: SpacingSetting = 1.3,
        reach: ReachSetting = 0.8,
        fine_spacing: FineSpacingSetting = 0.4,
        listeners: Annotated[int, Ge(1), "User beams that each hear the station's sweep."] = 1,
        finalists: Annotated[int, Ge(1), "Best pairs that are read again at the end."] = 3,
        pulls: Annotated[int, Ge(1), "Readings per finalist."] = 2,
        budget: BudgetSetting = 0.33,
    ) -> "OneEndAtATime":
        station, user = (
            Spread.new(separation, spacing, reach, fine_spacing, budget * problem.horizon)
            for separation in end_separations(problem)
        )
        return OneEndAtATime(
            station,
            user,
            min(listeners, len(user.coarse)),
            min(finalists, problem.arms),
            pulls,
            Rounds.new(problem.arms),
            aligned(np.zeros(problem.arms)),
            scalars(stage=0),
        )

    def reset(self, random: Stream) -> None:
        self.state.stage = _STATION
        self.rounds.statistics.clear(random)
        self.rounds.start(1)
        coarse = self.user.coarse
        first = random.below(len(coarse))
        for listener in range(self.listeners):
            user_beam = coarse[(first + listener * len(coarse) // self.listeners) % len(coarse)]
            for beam in self.station.coarse:
                self.rounds.enter(beam * self.user.beams() + user_beam)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.rounds.add(reading_dbm):
            return
        if self.state.stage == _FINAL:
            self.rounds.commit(self.rounds.winner())
            return
        user_beams = self.user.beams()
        station_beam, user_beam = divmod(self.rounds.arms[self.rounds.winner()], user_beams)
        self.state.stage += 1
        self.rounds.start(self.pulls if self.state.stage == _FINAL else 1)
        if self.state.stage == _FINAL:
            self.enter_finalists()
        elif self.state.stage == _STATION_FINE:
            for beam in self.station.around(station_beam):
                self.rounds.enter(beam * user_beams + user_beam)
        else:
            for beam in (
                self.user.coarse if self.state.stage == _USER else self.user.around(user_beam)
            ):
                self.rounds.enter(station_beam * user_beams + beam)

    def enter_finalists(self) -> None:
        for pair in range(len(self.candidates_dbm)):
            self.candidates_dbm[pair] = self.rounds.statistics.means[pair]
        for _ in range(self.finalists):
            pair = strongest(self.candidates_dbm, self.rounds.statistics.key[0])
            if self.candidates_dbm[pair] > -np.inf:
                self.rounds.enter(pair)
            self.candidates_dbm[pair] = -np.inf

    def recommend(self) -> int:
        return self.rounds.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.rounds.statistics.means
