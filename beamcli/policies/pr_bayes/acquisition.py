"""What each beam is worth reading: its mean reward, and its expected squared improvement.

With m the expected rewards, beam a scores

    m[a] + exploration_weight E[u[a]^2] + deviation_weight sd[a],    u[a] = max(c[a] - max m, 0).

This is generalised expected improvement of order 2 (Schonlau, Welch and Jones 1998, "Global versus
local search in constrained optimization of computer models"). The square favours gains that one
noisy reading can reveal. E is over the sampled hypotheses. c is a hypothesis's optimistic reward:
its level is 0.7 deviations higher than it expects, and the beam's residual one deviation. sd is the
deviation of the hypotheses' expected rewards, which only pr-site weighs.

If the best reward is a gap too weak to be detected, a beam must first be detected, and then gains
that gap too. So u counts from the top of the gap, and u^2 becomes u (u + gap).
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.policies.pr_bayes.constants import TUNED
from beamcli.policies.pr_bayes.posterior import Posterior

# Over a threshold this far under the mean, the squared excess is the variance plus a constant.
_UNDER_ALL_DB = np.float32(50)
_ZERO = np.float32(0)


class ExpectedSquaredImprovement(NamedTuple):
    """`levels_dbm` has room for a level per sampled hypothesis. The other arrays are (beams,)."""

    levels_dbm: np.ndarray
    thresholds_dbm: np.ndarray
    squares: np.ndarray
    scores: np.ndarray

    @staticmethod
    def new(posterior: Posterior) -> "ExpectedSquaredImprovement":
        by_beam = (aligned(posterior.means_dbm) for _ in range(3))
        return ExpectedSquaredImprovement(aligned(posterior.sample.weights), *by_beam)

    def score(
        self,
        posterior: Posterior,
        best_dbm: np.float32,
        gap_db: np.float32,
        exploration_weight: np.float32,
        deviation_weight: np.float32,
    ) -> np.ndarray:
        """Every beam's score, less `best_dbm`, the best expected reward."""
        levels_dbm, thresholds_dbm, squares, scores = self
        sample, means_dbm = posterior.sample, posterior.means_dbm
        smoothed_dbm, slopes = posterior.residual.smoothed_dbm, posterior.residual.slopes
        variances = posterior.residual.variances
        for place in range(sample.state.count):
            member = sample.members[place]
            hope_db = np.float32(TUNED.level_deviations) * np.sqrt(
                posterior.level_variances[member]
            )
            levels_dbm[place] = posterior.levels_dbm[member] + hope_db
        for beam in range(len(scores)):
            thresholds_dbm[beam] = (
                best_dbm + gap_db - (smoothed_dbm[beam] + np.sqrt(variances[beam]))
            )
        sample.squared_excess(squares, levels_dbm, slopes, thresholds_dbm, gap_db)
        for beam in range(len(scores)):
            scores[beam] = means_dbm[beam] - best_dbm + exploration_weight * squares[beam]

        if deviation_weight > 0:
            for place in range(sample.state.count):
                levels_dbm[place] = posterior.levels_dbm[sample.members[place]]
            for beam in range(len(scores)):
                thresholds_dbm[beam] = means_dbm[beam] - smoothed_dbm[beam] - _UNDER_ALL_DB
            sample.squared_excess(squares, levels_dbm, slopes, thresholds_dbm, _ZERO)
            for beam in range(len(scores)):
                variance = max(squares[beam] - _UNDER_ALL_DB * _UNDER_ALL_DB, _ZERO)
                scores[beam] += deviation_weight * np.sqrt(variance)
        return scores
