"""pr-bayes, started from the beam on which the nearest past user ended."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.models.visitors import Visitors
from beamcli.policies.pr_bayes.optimist import PrBayes

_USERS_KEPT = 4096


@declare("ours", Needs.CODEBOOK_OR_PRIOR | Needs.MANY_USERS)
class PrSite(NamedTuple):
    """Only the first beam differs from that of `link`."""

    link: PrBayes
    visitors: Visitors
    last_beams: np.ndarray

    @staticmethod
    def build(problem: Problem) -> "PrSite":
        last_beams = np.zeros(_USERS_KEPT, np.int64)
        return PrSite(PrBayes.build(problem), Visitors.new(_USERS_KEPT, 1), last_beams)

    def reset(self, random: Stream) -> None:
        self.visitors.clear()
        self.link.reset(random)

    def next_user(self, random: Stream) -> None:
        self.last_beams[self.visitors.admit()] = self.link.recommend()
        self.link.reset(random)

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            for slot in self.visitors.meet(turn.position_m):
                return self.last_beams[slot]
        return self.link.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.link.update(turn, arm, reading_dbm)

    def recommend(self) -> int:
        return self.link.recommend()
