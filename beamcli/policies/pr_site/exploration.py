"""Forced exploration: readings that are spent for the sake of later users.

Users who find what their neighbours found never look further, so a better beam could stay unknown
for ever. As in an epsilon-greedy rule (Sutton and Barto 2018, "Reinforcement Learning", section
2.2), a user is therefore sent to a random beam with the chance

    share * users served / (users served + 1000).

It stays there while the readings beat its best beam. After three such readings, the next three
users near it are sent there too. So a true find spreads, and a false one costs three readings.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Problem, Turn
from beamcli.policies.inference.choosing import random_available
from beamcli.policies.pr_site.constants import TUNED

NO_BEAM = -1


class ForcedExploration(NamedTuple):
    """alike: (beams, beams), whether two beams lie within a width.
    finds, follow_ups: (slots of past users,), a beam, and how many neighbours are yet to try it.

    In `state`, `beam` is on trial while `active`, and has beaten `best_dbm` `wins` times.
    """

    share: float
    alike: np.ndarray
    finds: np.ndarray
    follow_ups: np.ndarray
    state: Scalars

    @staticmethod
    def new(problem: Problem, share: float, slots: int) -> "ForcedExploration":
        return ForcedExploration(
            float(share) if problem.horizon >= TUNED.forced_least_steps else 0.0,
            constant(problem.separation < 1, bool),
            np.zeros(slots, np.int32),
            np.zeros(slots, np.int32),
            scalars(beam=0, best_dbm=0.0, active=False, wins=0),
        )

    def reset(self) -> None:
        self.state.active, self.state.wins = False, 0

    def consider(
        self, turn: Turn, neighbours: np.ndarray, users: int, best_beam: int, best_dbm: np.float32
    ) -> None:
        """Perhaps start a trial. There is none of a beam like the one that is best already."""
        beam, state = NO_BEAM, self.state
        for rank in range(len(neighbours)):
            if beam == NO_BEAM and self.follow_ups[neighbours[rank]]:
                self.follow_ups[neighbours[rank]] -= 1
                beam = self.finds[neighbours[rank]]
        share = self.share * users / (users + TUNED.forced_half_users)
        if beam == NO_BEAM and turn.random.uniform() < share:
            beam = random_available(turn)
        state.active = beam != NO_BEAM and not self.alike[beam, best_beam]
        state.beam, state.best_dbm = max(beam, 0), best_dbm

    def beam(self, turn: Turn) -> int:
        """The beam that must be read now, or `NO_BEAM`."""
        return self.state.beam if self.state.active and turn.available[self.state.beam] else NO_BEAM

    def update(self, arm: int, reading_dbm: float, detected: bool) -> None:
        state = self.state
        if state.active and arm == state.beam:
            wins = detected and reading_dbm > state.best_dbm
            state.wins += wins
            state.active = wins and state.wins < TUNED.confirming_readings

    def end_user(self, slot: int, best_beam: int) -> None:
        """A find may lie on the flank of a lobe, whose peak the user then ended on."""
        state = self.state
        self.finds[slot] = best_beam if self.alike[best_beam, state.beam] else state.beam
        self.follow_ups[slot] = TUNED.follow_ups if state.wins == TUNED.confirming_readings else 0
