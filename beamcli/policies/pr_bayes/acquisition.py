"""What each beam is worth reading: its expected reward, and the chance that it is far better."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.policies.pr_bayes.mixture import Posterior

_LEVEL_DEVIATIONS = np.float32(0.7)


class ExpectedSquaredImprovement(NamedTuple):
    """A beam's score is its expected reward + worth * the delegates' mean of u^2.

    A delegate hopes that its level is 0.7 deviations higher than it expects, and the beam's
    residual one deviation. The upside u is what that hope exceeds the best expected reward by, or
    else 0. The square favours gains that one noisy reading can reveal.

    If the best reward is a gap too weak to be heard, a beam must first be heard, and then gains
    that gap too. So u counts from the top of the gap, and u^2 becomes u (u + gap).

    Both arrays are (beams,), padded as the mixture's means are.
    """

    thresholds_dbm: np.ndarray
    scores: np.ndarray

    @staticmethod
    def new(posterior: Posterior) -> "ExpectedSquaredImprovement":
        return ExpectedSquaredImprovement(
            aligned(posterior.means_dbm), aligned(posterior.means_dbm)
        )

    def score(
        self, posterior: Posterior, best_dbm: np.float32, gap_db: float, exploration_weight: float
    ) -> None:
        """Fill `scores`, less the best expected reward."""
        bank, sample = posterior.bank, posterior.sample
        residual, scores, bar_dbm = posterior.residual, self.scores, best_dbm + np.float32(gap_db)
        for beam in range(len(scores)):
            hope_dbm = residual.smoothed_dbm[beam] + np.sqrt(residual.variances[beam])
            self.thresholds_dbm[beam], scores[beam] = bar_dbm - hope_dbm, 0
        for place in range(sample.state.count):
            index = sample.hypotheses[place]
            hope_db = _LEVEL_DEVIATIONS * np.sqrt(bank.level_variances[index])
            sample.tops_dbm[place] = bank.levels_dbm[index] + hope_db
        posterior.predicted.add_upsides(scores, sample, residual, self.thresholds_dbm, gap_db)
        for beam in range(len(scores)):
            scores[beam] = (
                posterior.means_dbm[beam] - best_dbm + np.float32(exploration_weight) * scores[beam]
            )
