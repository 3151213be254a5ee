"""Which beam to read when much is known beforehand: one on which the likely outcomes disagree."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.policies.pr_bayes.acquisition import ExpectedSquaredImprovement
from beamcli.policies.pr_bayes.mixture import Posterior

# A bar this far under the mean turns the upside into a whole square.
_UNDER_ALL_DB = np.float32(50)


class UncertaintyBonus(NamedTuple):
    """Stands in for the `Upside` of pr-bayes, and adds to its score

        curiosity * (steps left after this one / 9)^(1/4) * d[a],

    where d is the delegates' deviation about their mean. The first beam is just the best mean:
    until a reading fixes the level, the delegates differ mostly in that.
    """

    optimism: float
    curiosity: float
    acquisition: ExpectedSquaredImprovement
    thresholds_dbm: np.ndarray
    squares: np.ndarray
    scores: np.ndarray

    @staticmethod
    def around(
        acquisition: ExpectedSquaredImprovement, optimism: float, curiosity: float
    ) -> "UncertaintyBonus":
        return UncertaintyBonus(
            float(optimism),
            float(curiosity),
            acquisition,
            *(aligned(acquisition.scores) for _ in range(3)),
        )

    def score(
        self, posterior: Posterior, best_dbm: np.float32, gap_db: float, steps_left: float
    ) -> None:
        sample, residual = posterior.sample, posterior.residual
        # A bound is no value, but it leaves every hypothesis some misfit.
        has_read = posterior.bank.state.values > 0 or posterior.bank.state.least > 0
        self.acquisition.score(posterior, best_dbm, gap_db, has_read * self.optimism * steps_left)
        for place in range(sample.state.count):
            sample.tops_dbm[place] = posterior.bank.levels_dbm[sample.hypotheses[place]]
        for beam in range(len(self.thresholds_dbm)):
            self.thresholds_dbm[beam] = (
                posterior.means_dbm[beam] - residual.smoothed_dbm[beam] - _UNDER_ALL_DB
            )
        self.squares.fill(0)
        posterior.predicted.add_upsides(self.squares, sample, residual, self.thresholds_dbm, 0.0)
        exploration_weight = np.float32(has_read * self.curiosity * ((steps_left - 1) / 9) ** 0.25)
        for beam in range(len(self.scores)):
            deviation = np.sqrt(
                max(self.squares[beam] - _UNDER_ALL_DB * _UNDER_ALL_DB, np.float32(0))
            )
            self.scores[beam] = self.acquisition.scores[beam] + exploration_weight * deviation
