"""Optimism over a posterior of multipath channels, as in docs/reference/pr-bayes.md."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import argmax, largest
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.pr_bayes.mixture import Mixture
from beamcli.policies.pr_bayes.multipath import borrowed_gains_db, simulated_gains_db
from beamcli.policies.pr_bayes.residual import Residual


@declare("ours", Needs.CODEBOOK_OR_PRIOR)
class PrBayes(NamedTuple):
    """Weigh thousands of multipath channels, and play the beam of highest mean plus upside.

    `Mixture` gives weighted curves c[a] of what each beam a may pay, their mean m[a], and the
    deviation s[a] of what the table gets wrong. After one random beam, play the largest

        m[a] + optimism * steps left * mean over curves of max(c[a] + s[a] - max(m), 0)^2.

    A better beam pays at every step that is left, so a small chance of one is worth a reading
    early on and none at the end. The square favours gains that one noisy reading can reveal.

    A beam known as well as after n readings is held for 1 + patience * n steps, whose mean is one
    reading to the posterior. So a long episode takes few decisions.
    """

    horizon: int
    noise_variance: float
    optimism: float
    patience: float
    posterior: Mixture
    bars_dbm: np.ndarray
    scores: np.ndarray
    hold: Scalars

    @staticmethod
    def build(
        problem: Problem,
        hypotheses: Annotated[int, Interval(ge=1, le=2**16), "Channels in the table."] = 8192,
        optimism: Annotated[
            float, Interval(ge=0, le=1000), "Worth of a squared dB of upside, per step left."
        ] = 0.1,
        residual_db: Annotated[
            float, Interval(ge=0, le=100), "Deviation of a link from its nearest hypothesis."
        ] = 2.5,
        patience: Annotated[
            float, Interval(ge=0, le=1000), "Steps a beam is held per reading known of it."
        ] = 0.25,
        table_seed: Annotated[int, Ge(0), "Seed of the table of hypotheses."] = 0,
    ) -> "PrBayes":
        random = np.random.default_rng(table_seed)
        if problem.prior_dbm is None:
            assert problem.codebook is not None
            gains_db = simulated_gains_db(problem.codebook, hypotheses, random)
        else:
            gains_db = borrowed_gains_db(problem.prior_dbm, hypotheses, random)
        return PrBayes(
            horizon=problem.horizon,
            noise_variance=float(problem.noise_db) ** 2,
            optimism=float(optimism),
            patience=float(patience),
            posterior=Mixture.new(gains_db, Residual.new(problem.separation, residual_db), random),
            bars_dbm=aligned(np.zeros(problem.arms)),
            scores=aligned(np.zeros(problem.arms)),
            hold=scalars(beam=0, steps=1, readings=0, sum_dbm=0.0),
        )

    def reset(self, random: Stream) -> None:
        self.posterior.reset()
        self.start_hold(random.below(len(self.scores)), 1)

    def choose(self, turn: Turn) -> int:
        return self.hold.beam

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        hold, posterior = self.hold, self.posterior
        hold.readings += 1
        hold.sum_dbm += reading_dbm
        if hold.readings < hold.steps:
            return
        posterior.add(arm, hold.sum_dbm / hold.readings, self.noise_variance / hold.readings)
        steps_left = self.horizon - turn.step - 1
        beam = self.most_promising(steps_left)
        readings_known = self.noise_variance / posterior.residual.variances[beam]
        self.start_hold(beam, int(min(1 + self.patience * readings_known, steps_left)))

    def start_hold(self, beam: int, steps: int) -> None:
        self.hold.beam, self.hold.steps = beam, steps
        self.hold.readings, self.hold.sum_dbm = 0, 0.0

    def most_promising(self, steps_left: int) -> int:
        posterior, bars_dbm, scores = self.posterior, self.bars_dbm, self.scores
        best_dbm = largest(posterior.means_dbm)
        for beam in range(len(scores)):
            bars_dbm[beam] = best_dbm - math.sqrt(posterior.residual.variances[beam])
            scores[beam] = posterior.means_dbm[beam] - best_dbm
        for group in range(len(posterior.weights)):
            worth = np.float32(self.optimism * steps_left * posterior.weights[group])
            if worth > 0:
                curve_dbm = posterior.curves_dbm[group]
                for beam in range(len(scores)):
                    upside_db = max(curve_dbm[beam] - bars_dbm[beam], np.float32(0))
                    scores[beam] += worth * upside_db * upside_db
        return argmax(scores)

    def recommend(self) -> int:
        return argmax(self.posterior.means_dbm)

    def fitted_dbm(self) -> np.ndarray:
        return self.posterior.means_dbm.astype(float)
