"""A posterior over a table of hypotheses, none of which has to be right.

The model is reading = G[j, beam] + level + residual[beam] + noise, with G[j, a] the gain in dB of
beam a under hypothesis j. Given j that is a Gaussian process, which predicts each reading before
it is made. With q[j] the sum of those predictions' squared errors, each over its variance,
hypothesis j weighs (12 + q[j])^-8. This is a Student t in place of the Gaussian exp(-q[j] / 2):
when even the best hypothesis fits badly, as it does if the noise is worse than assumed, the
weights flatten.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned
from beamcli.kernels.vector import add_scaled, largest
from beamcli.policies.pr_bayes.residual import Residual

GROUPS = 256

_TOLERANCE = 12.0
_LEAST_GROUP_WEIGHT = 3e-4
# Its eighth power is still a normal float32; smaller ones are slow.
_LEAST_FIT_RATIO = np.float32(1e-3)
_NOBODY = -1


class Mixture(NamedTuple):
    """Every hypothesis is weighed after every reading, but only a few have their curve worked out.

    Hypotheses with about the same best beam form a group. Each group draws one delegate by weight,
    who carries the weight of them all. So an unlikely direction is heard as faintly as it
    deserves, where a plain sample would miss it.

    gains_db: G, (hypotheses, beams). Hypothesis j is in group j % GROUPS.
    gains_by_beam_db: its transpose, so that one reading runs along one row.
    lots: (hypotheses,), uniform numbers for the draws. They are fixed, so delegates seldom change.
    fits: (hypotheses,), -(12 + q).
    surprises_db: (hypotheses,), the last reading less its prediction.
    weights: (groups,), summing to 1, and 0 where negligible.
    curves_dbm: (groups, beams), the expected rewards under the hypotheses `curve_owners`.
    means_dbm: (beams,), the curves' weighted mean.
    """

    gains_db: np.ndarray
    gains_by_beam_db: np.ndarray
    lots: np.ndarray
    residual: Residual
    fits: np.ndarray
    surprises_db: np.ndarray
    weights: np.ndarray
    delegate_offsets: np.ndarray
    curve_owners: np.ndarray
    curves_dbm: np.ndarray
    means_dbm: np.ndarray

    @staticmethod
    def new(gains_db: np.ndarray, residual: Residual, random: np.random.Generator) -> "Mixture":
        """Some rows of `gains_db` are repeated if that is needed to fill the groups evenly."""
        given, beams = gains_db.shape
        count = given + -given % GROUPS
        by_best_beam = np.argsort(gains_db.argmax(axis=1), kind="stable")
        groups = by_best_beam[np.arange(count) * given // count].reshape(GROUPS, -1)
        table_db = gains_db[groups.T.ravel()]
        return Mixture(
            gains_db=aligned(table_db),
            gains_by_beam_db=aligned(table_db.T),
            lots=aligned(random.random(count)),
            residual=residual,
            fits=aligned(np.zeros(count)),
            surprises_db=aligned(np.zeros(count)),
            weights=aligned(np.zeros(GROUPS)),
            delegate_offsets=aligned(np.zeros(GROUPS), np.int32),
            curve_owners=np.full(GROUPS, _NOBODY),
            curves_dbm=aligned(np.zeros((GROUPS, beams))),
            means_dbm=aligned(np.zeros(beams)),
        )

    def reset(self) -> None:
        self.residual.reset()
        self.fits[:] = -_TOLERANCE
        self.curve_owners[:] = _NOBODY
        self.means_dbm[:] = 0

    def add(self, beam: int, reading_dbm: float, noise_variance: float) -> None:
        self.test_predictions(beam, reading_dbm, noise_variance)
        self.residual.add(beam, reading_dbm, noise_variance)
        self.draw_delegates()
        self.normalise_weights()
        self.update_curves()

    def test_predictions(self, beam: int, reading_dbm: float, noise_variance: float) -> None:
        residual, surprises_db = self.residual, self.surprises_db
        surprises_db[:] = reading_dbm - residual.smoothed_dbm[beam]
        add_scaled(surprises_db, -1.0, self.gains_by_beam_db[beam])
        for read in residual.beams_read():
            add_scaled(surprises_db, residual.influence[read, beam], self.gains_by_beam_db[read])
        precision = np.float32(1 / (residual.variances[beam] + noise_variance))
        for hypothesis in range(len(surprises_db)):
            self.fits[hypothesis] -= precision * surprises_db[hypothesis] * surprises_db[hypothesis]

    def draw_delegates(self) -> None:
        """In each group, a member takes over with probability its weight / the total so far."""
        best_fit, totals, offsets = largest(self.fits), self.weights, self.delegate_offsets
        totals[:] = 0
        offsets[:] = 0
        for offset in range(0, len(self.fits), GROUPS):
            fits, lots = self.fits[offset:], self.lots[offset:]
            for group in range(len(totals)):
                weight = max(best_fit / fits[group], _LEAST_FIT_RATIO)
                for _ in range(3):
                    weight *= weight
                totals[group] += weight
                takes_over = weight > lots[group] * totals[group]
                # Offsets only grow, and a maximum is far faster than a conditional store.
                offsets[group] = max(offsets[group], np.int32(offset if takes_over else 0))

    def normalise_weights(self) -> None:
        total = kept = 0.0
        for weight in self.weights:
            total += weight
        for group in range(GROUPS):
            self.weights[group] *= self.weights[group] >= _LEAST_GROUP_WEIGHT * total
            kept += self.weights[group]
        for group in range(GROUPS):
            self.weights[group] /= kept

    def update_curves(self) -> None:
        """A delegate who stays takes one Kalman step; a new one's curve is worked out in full."""
        residual = self.residual
        self.means_dbm[:] = 0
        for group in range(GROUPS):
            if self.weights[group] == 0:
                self.curve_owners[group] = _NOBODY
                continue
            delegate, curve_dbm = group + self.delegate_offsets[group], self.curves_dbm[group]
            if delegate == self.curve_owners[group]:
                add_scaled(curve_dbm, self.surprises_db[delegate], residual.kalman_gains)
            else:
                gains_db = self.gains_db[delegate]
                for beam in range(len(curve_dbm)):
                    curve_dbm[beam] = gains_db[beam] + np.float32(residual.smoothed_dbm[beam])
                for read in residual.beams_read():
                    add_scaled(curve_dbm, -gains_db[read], residual.influence[read])
                self.curve_owners[group] = delegate
            add_scaled(self.means_dbm, self.weights[group], curve_dbm)
