"""GP-UCB (Srinivas, Krause, Kakade and Seeger 2010) over the beams' directions.

A Gaussian process gives each beam a's true RSRP a posterior mean and deviation. The policy reads
the beam with the largest

    mean[a] + optimism * deviation[a].

In a round, each chosen beam lowers the deviations of its neighbours before any reading has come, as
in GP-BUCB (Desautels, Krause and Burdick 2014). We approximate that drop by the prior correlation.

The kernel and a fixed `optimism` are our choices. A reading enters in the Gaussian form of
`inference.observation`, so a weak one counts for less, and an undetected one is a bound.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.declarations import Search
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Can, Problem, Turn, best_available, declare
from beamcli.policies.inference.choosing import random_available
from beamcli.policies.inference.correlations import aperture_doublings, end_features, length_factor
from beamcli.policies.inference.gaussian_process import GaussianProcess
from beamcli.policies.inference.observation import (
    FAR_OVER_BOUND_DB,
    LOST_SHARE,
    MOST_DROP_DB,
    MissedDetections,
    ObservationModel,
    under_bound,
)

# A constant in the covariance absorbs the link's unknown level.
_LEVEL_DEVIATION_DB = 20.0
_LEAST_NOISE_DB = 0.1
_THERMAL_OPTIMISM = 0.7


@declare(
    "Srinivas et al. 2010; the kernel is ours",
    abilities=Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING | Can.CHOOSE_BURST | Can.PLAN_ROUNDS,
)
class GpUcb(NamedTuple):
    """Fit a Gaussian process to the readings, and read the beam with the highest upper bound.

    The prior mean is the first reading, and the covariance of arms d beam widths apart is
    deviation^2 exp(-d^2 / (2 length^2)) + 20^2. For pairs, d spans both ends.

    A larger array's peak is narrower, and stands higher over its side lobes. So by default each
    doubling of the aperture past 16 elements adds 0.5 to `optimism` and a fifth to `length`.
    Thermal noise leaves the weak beams vague, so there the default `optimism` is 0.7 times as high.

    planned_variances: (beams,), the variances once the round's earlier beams have been read.
    """

    optimism: float
    observation: ObservationModel
    process: GaussianProcess
    missed: MissedDetections
    planned_variances: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        optimism: Annotated[
            float | None,
            Search(0.25, 6),
            Ge(0),
            "A beam's upper bound is its mean plus this many standard deviations. Default: 2, and "
            "more on larger arrays.",
        ] = None,
        deviation_db: Annotated[
            float, Gt(0), "The standard deviation of a beam's true RSRP before any reading."
        ] = 8.0,
        length: Annotated[
            float | None,
            Search(0.15, 3),
            Gt(0),
            "Correlation length in beam widths. Default: 0.7, and more on larger arrays.",
        ] = None,
        misfit_db: Annotated[
            float, Ge(0), "The standard deviation of the model's error, which counts as noise."
        ] = 2.0,
    ) -> "GpUcb":
        ends = end_features(problem, length or 0.7 * length_factor(problem))
        # Every beam gets the same variance, even a measured one with no lobe to speak of.
        ends = [end / np.linalg.norm(end, axis=0) for end in ends]
        prior = np.kron(*((end.T @ end).astype(np.float32) for end in ends))
        prior *= deviation_db**2
        prior += _LEVEL_DEVIATION_DB**2
        if optimism is None:
            optimism = max(2 + aperture_doublings(problem) / 2, 1.75)
            optimism *= 1 if problem.thermal_dbm is None else _THERMAL_OPTIMISM
        return GpUcb(
            float(optimism),
            ObservationModel.of(problem, misfit_db, _LEAST_NOISE_DB),
            GaussianProcess.new(prior, problem.horizon),
            MissedDetections.new(problem.arms),
            aligned(np.zeros(problem.arms)),
            aligned(np.zeros(problem.arms)),
            scalars(started=False, detected=False, first_dbm=0.0),
        )

    def reset(self, random: Stream) -> None:
        self.state.started = self.state.detected = False
        self.process.reset(0.0)
        self.missed.clear()

    def choose(self, turn: Turn) -> int:
        variances = self.planned_variances if turn.slot else self.process.variances
        if self.state.started or turn.slot:
            chosen = self.highest_bound(variances, turn)
        else:
            chosen = random_available(turn)
        if turn.slot + 1 < turn.burst:
            self.plan_reading(chosen, variances)
        return chosen

    def highest_bound(self, variances: np.ndarray, turn: Turn) -> int:
        means_db = self.process.means_db
        for beam in range(len(self.scores)):
            deviation_db = np.sqrt(abs(variances[beam]))
            self.scores[beam] = means_db[beam] + np.float32(self.optimism) * deviation_db
        return best_available(self.scores, turn)

    def plan_reading(self, chosen: int, variances: np.ndarray) -> None:
        """Set `planned_variances` to what `variances` would be after a reading of `chosen`."""
        covariances, level_variance = self.process.prior[chosen], _LEVEL_DEVIATION_DB**2
        own_variance, variance = covariances[chosen] - level_variance, abs(variances[chosen])
        removed_share = variance / (variance + self.observation.added_variance)
        for beam in range(len(variances)):
            correlation = (covariances[beam] - level_variance) / own_variance
            self.planned_variances[beam] = variances[beam] * (1 - removed_share * correlation**2)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        state = self.state
        if not state.detected:
            if not state.started or reading_dbm > state.first_dbm + FAR_OVER_BOUND_DB:
                self.process.reset(reading_dbm)
                state.first_dbm = reading_dbm
            state.started, state.detected = True, turn.detected
        self.missed.add(arm, turn.detected)
        likelihood = self.observation.likelihood(reading_dbm, turn.detected, 1)
        value_dbm, noise_variance = float(likelihood.value_dbm), float(likelihood.variance)
        if not turn.detected:
            value_dbm, noise_variance = self.equivalent_reading(
                arm, float(likelihood.edge_dbm), float(likelihood.edge_variance)
            )
        self.process.add(arm, value_dbm, noise_variance)

    def equivalent_reading(
        self, arm: int, bound_dbm: float, bound_variance: float
    ) -> tuple[float, float]:
        """Return the value and variance of a Gaussian reading that can replace an undetected one.

        It moves the beam's posterior as the news that its power is under `bound_dbm` would.
        """
        mean_dbm, variance = self.process.means_db[arm], abs(self.process.variances[arm])
        chance, pull, bend = under_bound(
            np.float32(mean_dbm - bound_dbm), np.float32(variance + bound_variance)
        )
        if chance < LOST_SHARE and self.missed.lasting(arm):
            return max(bound_dbm, mean_dbm - MOST_DROP_DB), bound_variance
        not_lost = chance / (chance + LOST_SHARE / (1 - LOST_SHARE))
        precision = not_lost * bend + 1e-9
        return mean_dbm - not_lost * pull / precision, 1 / precision - variance

    def recommend(self) -> int:
        return argmax(self.process.means_db)

    def beam_scores(self) -> np.ndarray:
        return self.process.means_db

    def fitted_dbm(self) -> np.ndarray:
        return self.process.means_db.astype(float)
