"""Which beam to read when much is known beforehand: one on which the likely outcomes disagree."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.policies.pr_bayes.mixture import Mixture
from beamcli.policies.pr_bayes.upside import Upside

# A bar this far under the mean turns the upside into a whole square.
_UNDER_ALL_DB = np.float32(50)


class Curiosity(NamedTuple):
    """Stands in for the `Upside` of pr-bayes, and adds to its score

        curiosity * (steps left after this one / 9)^(1/4) * d[a],

    where d is the delegates' deviation about their mean. The first beam is just the best mean:
    until a reading fixes the level, the delegates differ mostly in that.
    """

    optimism: float
    curiosity: float
    upside: Upside
    bars_dbm: np.ndarray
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
        delegates, residual = posterior.delegates, posterior.residual
        # A bound is no value, but it leaves every hypothesis some misfit.
        has_read = posterior.candidates.state.values > 0 or posterior.candidates.state.least > 0
        self.upside.score(posterior, best_dbm, gap_db, has_read * self.optimism * steps_left)
        for place in range(delegates.state.count):
            delegates.tops_dbm[place] = posterior.candidates.levels_dbm[delegates.hypotheses[place]]
        for beam in range(len(self.bars_dbm)):
            self.bars_dbm[beam] = (
                posterior.means_dbm[beam] - residual.smoothed_dbm[beam] - _UNDER_ALL_DB
            )
        self.squares.fill(0)
        posterior.curves.add_upsides(self.squares, delegates, residual, self.bars_dbm, 0.0)
        worth = np.float32(has_read * self.curiosity * ((steps_left - 1) / 9) ** 0.25)
        for beam in range(len(self.scores)):
            deviation = np.sqrt(
                max(self.squares[beam] - _UNDER_ALL_DB * _UNDER_ALL_DB, np.float32(0))
            )
            self.scores[beam] = self.upside.scores[beam] + worth * deviation
