"""Readings that are spent for the sake of later users.

Users who find what their neighbours found never look further, so a better beam could stay unknown
for ever.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Problem, Turn
from beamcli.policies.inference.choosing import random_available

# By this step a user has its level, and `_LEAST_STEPS` leave time to confirm a find.
ERRAND_STEP = 3

_LEAST_STEPS = 7
_SETTLED_USERS = 1000
_FOLLOW_UPS = 3
_READINGS_OF_A_FIND = 3
_NOWHERE = -1


class ForcedExploration(NamedTuple):
    """Now and then a user is sent to a random beam, which it reads while that beats its best.

    After three such readings it leaves a lead, to which the next three users near it are sent. So
    a true find spreads from user to user, and a false one costs three readings.

    share: of the users who are sent, once the station has long been serving.
    alike: (beams, beams), whether two beams lie within a width.
    leads, follow_ups: (slots of the visitors,).
    """

    share: float
    alike: np.ndarray
    leads: np.ndarray
    follow_ups: np.ndarray
    state: Scalars

    @staticmethod
    def new(problem: Problem, share: float, slots: int) -> "ForcedExploration":
        return ForcedExploration(
            float(share) if problem.horizon >= _LEAST_STEPS else 0.0,
            constant(problem.separation < 1, bool),
            np.zeros(slots, np.int32),
            np.zeros(slots, np.int32),
            scalars(beam=0, bar_dbm=0.0, under_way=False, wins=0),
        )

    def reset(self) -> None:
        self.state.under_way, self.state.wins = False, 0

    def send(self, turn: Turn, neighbours: np.ndarray, users: int, means_dbm: np.ndarray) -> None:
        """Perhaps start an errand. There is none to a beam like the one that is best already."""
        beam, best_beam = _NOWHERE, argmax(means_dbm)
        for slot in neighbours:
            if self.follow_ups[slot]:
                self.follow_ups[slot] -= 1
                beam = self.leads[slot]
                break
        share = self.share * users / (users + _SETTLED_USERS)
        if beam == _NOWHERE and turn.random.uniform() < share:
            beam = random_available(turn)
        self.state.under_way = beam != _NOWHERE and not self.alike[beam, best_beam]
        self.state.beam, self.state.bar_dbm = max(beam, 0), means_dbm[best_beam]

    def hear(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        state = self.state
        if state.under_way and arm == state.beam:
            wins = turn.detected and reading_dbm > state.bar_dbm
            state.wins += wins
            state.under_way = wins and state.wins < _READINGS_OF_A_FIND

    def close(self, slot: int, best_beam: int) -> None:
        """A find may lie on the flank of a lobe, whose peak the user then ended on."""
        self.leads[slot] = best_beam if self.alike[best_beam, self.state.beam] else self.state.beam
        self.follow_ups[slot] = _FOLLOW_UPS if self.state.wins == _READINGS_OF_A_FIND else 0
