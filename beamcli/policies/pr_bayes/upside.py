"""What each beam is worth reading: its expected reward, and the chance that it is far better."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.policies.pr_bayes.mixture import Mixture

_LEVEL_DEVIATIONS = np.float32(1.2)
_RESIDUAL_DEVIATIONS = np.float32(1.7)
_MARGIN_DB = np.float32(3)
_TRUST = np.float32(3.5)


class Upside(NamedTuple):
    """With m the expected rewards, a delegate's hope for beam a is

        m[a] + k[a] (its G[a] + its level + 1.2 level deviations - the table's mean) + 1.7 s[a].

    s is the residual's deviation. k falls from 1 to 0 as s does, since near beams that were read
    the readings count and the table does not. The upside u is what that hope exceeds the best
    mean by, less 3 dB, or else 0. A beam's score is m[a] + worth * the delegates' mean of u^2.

    If the best mean is a gap under the receiver's floor, a beam must pass the floor to be found,
    and then gains that gap too. So u is taken over the floor, and u^2 becomes u (u + k gap).

    Arrays are (beams,), padded as the mixture's.
    """

    trusts: np.ndarray
    bars: np.ndarray
    scores: np.ndarray

    @staticmethod
    def new(posterior: Mixture) -> "Upside":
        return Upside(*(aligned(posterior.means_dbm) for _ in Upside._fields))

    def score(self, posterior: Mixture, best_dbm: np.float32, gap_db: float, worth: float) -> None:
        """Fill `scores`. The passes over the delegates work in the table's steps, not in dB."""
        candidates, delegates, residual = (
            posterior.candidates,
            posterior.delegates,
            posterior.residual,
        )
        trusts, bars, scores, means_dbm = self.trusts, self.bars, self.scores, posterior.means_dbm
        per_db, one = np.float32(1 / posterior.step_db), np.float32(1)
        bar_dbm, unread_variance = (
            best_dbm + np.float32(gap_db) + _MARGIN_DB,
            residual.covariance[0, 0],
        )
        for beam in range(len(scores)):
            variance = residual.variances[beam]
            trust = np.sqrt(_TRUST * variance / (unread_variance + (_TRUST - one) * variance))
            short_db = bar_dbm - means_dbm[beam] - _RESIDUAL_DEVIATIONS * np.sqrt(variance)
            trusts[beam] = trust
            bars[beam] = per_db * (posterior.table_means_dbm[beam] + short_db / trust)
        for place in range(delegates.now.count):
            index = delegates.hypotheses[place]
            hope_db = _LEVEL_DEVIATIONS * np.sqrt(candidates.level_variances[index])
            delegates.tops[place] = per_db * (candidates.levels_dbm[index] + hope_db)
        scores.fill(0)
        delegates.add_upsides(scores, bars, per_db * np.float32(gap_db))
        per_square = np.float32(worth * posterior.step_db * posterior.step_db)
        for beam in range(len(scores)):
            upside = per_square * trusts[beam] * trusts[beam] * scores[beam]
            scores[beam] = means_dbm[beam] - best_dbm + upside
