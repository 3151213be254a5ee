"""Which beam to read when much is known beforehand: one on which the likely outcomes disagree."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.policies.pr_bayes.mixture import Mixture
from beamcli.policies.pr_bayes.upside import Upside

# In the table's steps. A bar this far under the mean turns the upside into a whole square.
_UNDER_ALL = np.float32(200)


class Curiosity(NamedTuple):
    """Stands in for the `Upside` of pr-bayes, and adds to its score

        curiosity * (steps left after this one / 9)^(1/4) * k[a] * d[a],

    where d is the delegates' deviation about the table's mean, and k the upside's trust in the
    table. The first beam is just the best mean: until a reading fixes the level, the delegates
    differ mostly in that.
    """

    optimism: float
    curiosity: float
    upside: Upside
    bars: np.ndarray
    squares: np.ndarray
    scores: np.ndarray

    @staticmethod
    def around(upside: Upside, optimism: float, curiosity: float) -> "Curiosity":
        return Curiosity(
            float(optimism), float(curiosity), upside, *(aligned(upside.scores) for _ in range(3))
        )

    def score(
        self, posterior: Mixture, best_dbm: np.float32, gap_db: float, steps_left: float
    ) -> None:
        delegates, per_db = posterior.delegates, np.float32(1 / posterior.step_db)
        has_read = posterior.candidates.now.values > 0 or posterior.candidates.now.least > 0
        self.upside.score(posterior, best_dbm, gap_db, has_read * self.optimism * steps_left)
        for place in range(delegates.now.count):
            delegates.tops[place] = (
                per_db * posterior.candidates.levels_dbm[delegates.hypotheses[place]]
            )
        for beam in range(len(self.bars)):
            self.bars[beam] = per_db * posterior.table_means_dbm[beam] - _UNDER_ALL
        self.squares.fill(0)
        delegates.add_upsides(self.squares, self.bars, np.float32(0))
        worth = np.float32(has_read * self.curiosity * ((steps_left - 1) / 9) ** 0.25 / per_db)
        for beam in range(len(self.scores)):
            deviation = np.sqrt(max(self.squares[beam] - _UNDER_ALL * _UNDER_ALL, np.float32(0)))
            self.scores[beam] = (
                self.upside.scores[beam] + worth * self.upside.trusts[beam] * deviation
            )
