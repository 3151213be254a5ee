"""Beam pairs as the standards search them: one end sweeps while the other holds still."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import strongest
from beamcli.policies.inference.pairs import end_separations
from beamcli.policies.rivals.searches.rounds import Rounds
from beamcli.policies.rivals.searches.spreading import (
    BudgetSetting,
    FineSpacingSetting,
    ReachSetting,
    SpacingSetting,
    Spread,
)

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
