"""A posterior over a table of hypotheses, none of which has to be right.

The model is reward = G[j, beam] + level + residual[beam], with G[j, a] the gain in dB of beam a
under hypothesis j, 0 at its best beam. Given j the rest is a Gaussian process, which predicts each
reading before it is made. Hypotheses are weighed by those predictions.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import add_scaled
from beamcli.policies.pr_bayes.bank import HypothesisBank
from beamcli.policies.pr_bayes.evidence import Evidence, as_value
from beamcli.policies.pr_bayes.predicted import PredictedRewards
from beamcli.policies.pr_bayes.residual import ResidualProcess
from beamcli.policies.pr_bayes.sample import StratifiedSample, grouped

_DEEPEST = 255
# Loops over a multiple of this many beams have no slow remainder.
_LANES = 64
# Leaving out the beams of less influence on a prediction saves most passes over the table.
_LEAST_INFLUENCE = 0.03
_MOST_BOUND_VARIANCES = 1.5


class Posterior(NamedTuple):
    """G is stored in bytes, as G = -step_db * depth, so that it stays in the processor's cache.

    depths_by_beam: (beams, hypotheses), so that one reading runs along one row.
    best_beams: (hypotheses,).
    means_dbm: the expected rewards. They are padded past the last beam, as are the residual and
        the curves.
    """

    step_db: float
    depths_by_beam: np.ndarray
    best_beams: np.ndarray
    bank: HypothesisBank
    sample: StratifiedSample
    residual: ResidualProcess
    predicted: PredictedRewards
    means_dbm: np.ndarray

    @staticmethod
    def new(
        gains_db: np.ndarray,
        covariance: np.ndarray,
        least_weight: float,
        random: np.random.Generator,
    ) -> "Posterior":
        """From G, (hypotheses, beams), which is overwritten, and the residual's covariance."""
        best_beams, beams = gains_db.argmax(axis=1), gains_db.shape[1]
        order, padding = grouped(best_beams, random), (0, -beams % _LANES)
        step_db = max(-float(gains_db.min()), 1.0) / _DEEPEST
        gains_db /= -step_db
        depths = np.rint(gains_db, out=gains_db).astype(np.uint8)[order]
        return Posterior(
            step_db=step_db,
            depths_by_beam=constant(depths.T, np.uint8),
            best_beams=constant(best_beams[order], np.int32),
            bank=HypothesisBank.new(len(order)),
            sample=StratifiedSample.new(len(order), least_weight, random),
            predicted=PredictedRewards.new(np.pad(depths, ((0, 0), padding), "edge"), step_db),
            residual=ResidualProcess.new(np.pad(covariance, padding)),
            means_dbm=aligned(np.zeros(beams + padding[1])),
        )

    @bulky_kernel
    def reset(self) -> None:
        """Forget the readings. The candidates' priors and levels are for the owner to set."""
        self.residual.reset()
        self.bank.reset()
        self.predicted.reset()
        self.means_dbm.fill(0)

    def weigh(self, beam: int, evidence: Evidence) -> None:
        """Take in a reading. It shows in the means only after `summarise`."""
        residual, bank = self.residual, self.bank
        lean, variance = self.predict(beam), residual.variances[beam]
        if evidence.heard == 1:
            bank.test_value(evidence.value_dbm, lean, variance + evidence.variance)
        else:
            bank.test_evidence(evidence, lean, variance)
        self.sample.draw(bank)

        value_dbm, noise_variance = float(evidence.value_dbm), float(evidence.variance)
        if evidence.heard < 1:
            # All hypotheses share one residual, so it learns only of a bound that they all break.
            agreed_dbm = self.sample.mean_of(bank.shapes_dbm)
            agreed_dbm += float(lean) * self.sample.mean_of(bank.levels_dbm)
            value_dbm, noise_variance = as_value(evidence, agreed_dbm, variance)
            if noise_variance > _MOST_BOUND_VARIANCES * evidence.bound_variance:
                return
        residual.add(beam, value_dbm, noise_variance)

    def predict(self, beam: int) -> np.float32:
        """Fill the candidates' `shapes_dbm` for `beam`, and give their `lean`."""
        residual, shapes_dbm = self.residual, self.bank.shapes_dbm
        lean, shared_dbm = 1.0, 0.0
        for slot in range(residual.state.slots):
            if abs(residual.influence[slot, beam]) > _LEAST_INFLUENCE:
                lean -= residual.influence[slot, beam]
                shared_dbm += residual.influence[slot, beam] * residual.readings_dbm[slot]
        depths, step_db = self.depths_by_beam[beam], np.float32(self.step_db)
        for index in range(len(shapes_dbm)):
            shapes_dbm[index] = np.float32(shared_dbm) - step_db * np.float32(depths[index])
        for slot in range(residual.state.slots):
            if abs(residual.influence[slot, beam]) > _LEAST_INFLUENCE:
                depths = self.depths_by_beam[residual.beams[slot]]
                add_scaled(shapes_dbm, step_db * residual.influence[slot, beam], depths)
        return np.float32(lean)

    def summarise(self) -> None:
        """Work out the means from the delegates."""
        residual, means_dbm = self.residual, self.means_dbm
        level_dbm = np.float32(self.sample.mean_of(self.bank.levels_dbm))
        for beam in range(len(means_dbm)):
            means_dbm[beam] = residual.smoothed_dbm[beam] + level_dbm * residual.unexplained[beam]
        self.predicted.follow(self.sample, residual, means_dbm)

    def residual_db(self, beam: int) -> float:
        """What the readings add to the delegates' mean of G + level."""
        table_dbm = self.sample.mean_of(self.bank.levels_dbm)
        table_dbm -= self.step_db * self.sample.mean_of(self.depths_by_beam[beam])
        return self.means_dbm[beam] - table_dbm

    def variance(self, beam: int) -> float:
        """Of a beam's reward given the hypothesis, in dB^2."""
        level_variance = self.sample.mean_of(self.bank.level_variances)
        return self.residual.variances[beam] + self.residual.unexplained[beam] ** 2 * level_variance
