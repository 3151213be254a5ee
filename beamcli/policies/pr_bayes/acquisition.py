"""The acquisition function: how much a reading of each beam is worth.

With c[a] the RSRP that a hypothesis expects of beam a, and m[a] = E c[a], beam a scores

    m[a] + exploration_weight E[u[a]^2] + deviation_weight sd(c[a]),
    u[a] = max(c[a] + s[a] - target, 0).

E and sd are over the sampled hypotheses, and s[a] is the deviation of the residual. The target is
the best m, or the receiver's floor if that is higher. The middle term is generalised expected
improvement of order 2 (Schonlau, Welch and Jones 1998, "Global versus local search in constrained
optimization of computer models"). Its square favours gains that one noisy reading can reveal.

A round is chosen greedily as a set S, which is worth E[max over S of u^2]. A beam therefore gains
nothing from a hypothesis whose improvement an earlier beam of the round would reveal.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import aligned
from beamcli.policies.pr_bayes.posterior import Posterior

_ZERO = np.float32(0)


class ExpectedSquaredImprovement(NamedTuple):
    """The working arrays of the acquisition function.

    covered_db: for each sampled hypothesis, the largest u among the beams chosen in this round.
    thresholds_dbm: (beams,), target - s.
    scores: (beams,), the last result of `score`.
    """

    covered_db: np.ndarray
    thresholds_dbm: np.ndarray
    scores: np.ndarray

    @staticmethod
    def new(posterior: Posterior) -> "ExpectedSquaredImprovement":
        by_beam = (aligned(posterior.means_dbm) for _ in range(2))
        return ExpectedSquaredImprovement(aligned(posterior.sample.weights), *by_beam)

    def begin_round(self, posterior: Posterior, target_dbm: np.float32) -> None:
        self.covered_db.fill(_ZERO)
        for beam in range(len(self.scores)):
            self.thresholds_dbm[beam] = target_dbm - np.sqrt(posterior.residual.variances[beam])

    def add_to_round(self, posterior: Posterior, beam: int) -> None:
        for place in range(posterior.sample.state.count):
            excess_db = posterior.sample.expected_by(place)[beam] - self.thresholds_dbm[beam]
            self.covered_db[place] = max(self.covered_db[place], excess_db)

    @bulky_kernel
    def score(
        self, posterior: Posterior, exploration_weight: np.float32, deviation_weight: np.float32
    ) -> np.ndarray:
        """Return each beam's score, (beams,), given the beams that this round already has."""
        covered_db, thresholds_dbm, scores = self
        sample, means_dbm = posterior.sample, posterior.means_dbm
        scores.fill(_ZERO)
        for place in range(sample.state.count if deviation_weight > 0 else 0):
            row_dbm, weight = sample.expected_by(place), sample.weights[place]
            for beam in range(len(scores)):
                deviation_db = row_dbm[beam] - means_dbm[beam]
                scores[beam] += weight * deviation_db * deviation_db
        for beam in range(len(scores)):
            scores[beam] = means_dbm[beam] + deviation_weight * np.sqrt(scores[beam])
        for place in range(sample.state.count if exploration_weight > 0 else 0):
            row_dbm, least_db = sample.expected_by(place), covered_db[place]
            weight = exploration_weight * sample.weights[place]
            for beam in range(len(scores)):
                excess_db = max(row_dbm[beam] - thresholds_dbm[beam], least_db)
                scores[beam] += weight * excess_db * excess_db
        return scores
