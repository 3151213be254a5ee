"""A mixture of four experts' forecasts of a user's outcome, which is its best beam and its level.

The hypotheses of pr-bayes are dealt evenly to the experts. A hypothesis gets the prior weight, and
the Gaussian level, that its expert forecasts for its best beam. Each expert's weights are also
multiplied by its record,

    record[k] = (R[k] + n) / (W[k] + n),    n = starting_users.

R[k] sums the expert's responsibility for past outcomes, which is its share of their likelihood, and
W[k] sums the prior weight that it claimed before the record was applied. That is a step of online
expectation-maximisation (Jacobs, Jordan, Nowlan and Hinton 1991, "Adaptive mixtures of local
experts"). An expert that forecasts badly, for example from useless positions, soon counts little.

A CUSUM test detects a changed site (Page 1954, "Continuous inspection schemes"). A user's gain g is
the log of how much likelier its best beam was under the mixture than under pr-bayes's prior. With G
the running mean of g, the statistic S becomes max(S + G / 2 - g, 0). It grows once the mixture has
lost half of its usual gain.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled, total
from beamcli.policies.pr_bayes.posterior import Posterior
from beamcli.policies.pr_site.constants import Constants

EXPERTS = 4
LINE_OF_SIGHT, NEIGHBOURS, STRONG_USERS, WEAK_USERS = range(EXPERTS)
# This keeps 0 / 0 out of an empty forecast, and out of an outcome that no expert foresaw.
_TINY = np.float32(1e-20)


@bulky_kernel
def add_outcome(
    forecast: np.ndarray, spread: np.ndarray, weight: float, level_dbm: float, variance: float
) -> None:
    """Add a Gaussian level to a forecast, with weight * spread[a] for each best beam a.

    A forecast is (3, beams). For each best beam it holds the weight w of one hypothesis, and the
    moments w E[level] and w E[level^2]. Forecasts can therefore be added and scaled.
    """
    zeroth, first = np.float32(weight), np.float32(weight * level_dbm)
    second = np.float32(weight * (level_dbm * level_dbm + variance))
    weights, firsts, seconds = forecast[0], forecast[1], forecast[2]
    for beam in range(len(spread)):
        weights[beam] += zeroth * spread[beam]
        firsts[beam] += first * spread[beam]
        seconds[beam] += second * spread[beam]


class ExpertMixture(NamedTuple):
    """The experts' forecasts for the present user, and their records.

    counts: (experts, beams), how many of each expert's hypotheses have each best beam.
    priors, levels_dbm, variances: (experts, beams), the prior weight, and the mean and variance of
        the level, that each expert gives to a hypothesis with that best beam.
    masses: (experts,), the total prior weight of each expert's hypotheses.
    likelihoods: (experts,), working space for one outcome.
    responsibility_sums, weight_sums: (experts,), R and W.
    state: `cusum` is S, `gain` is the present user's g, and `usual_gain` is G over `users` users.
    """

    constants: Constants
    counts: np.ndarray
    priors: np.ndarray
    levels_dbm: np.ndarray
    variances: np.ndarray
    masses: np.ndarray
    likelihoods: np.ndarray
    responsibility_sums: np.ndarray
    weight_sums: np.ndarray
    state: Scalars

    @staticmethod
    def new(posterior: Posterior, beams: int, constants: Constants) -> "ExpertMixture":
        experts = np.arange(len(posterior.priors)) // len(posterior.sample.weights) % EXPERTS
        counts = np.zeros((EXPERTS, beams))
        np.add.at(counts, (experts, posterior.best_beams), 1)
        return ExpertMixture(
            constants=constants,
            counts=constant(counts),
            priors=aligned(np.zeros_like(counts)),
            levels_dbm=aligned(np.zeros_like(counts)),
            variances=aligned(np.zeros_like(counts)),
            masses=np.zeros(EXPERTS),
            likelihoods=np.zeros(EXPERTS),
            responsibility_sums=np.zeros(EXPERTS),
            weight_sums=np.zeros(EXPERTS),
            state=scalars(cusum=0.0, gain=0.0, usual_gain=0.0, users=0.0),
        )

    def forget(self) -> None:
        self.responsibility_sums.fill(0.0)
        self.weight_sums.fill(0.0)
        self.state.cusum = self.state.usual_gain = self.state.users = 0.0

    def record(self, expert: int) -> float:
        start = self.constants.starting_users
        return (self.responsibility_sums[expert] + start) / (self.weight_sums[expert] + start)

    @bulky_kernel
    def take(
        self, expert: int, forecast: np.ndarray, weight: float, added_variance: float, flat: float
    ) -> None:
        """Store an expert's forecast, scaled to a total weight of `weight` times its record.

        `added_variance` is added to each level's variance. The share `flat` of the weight is spread
        evenly over the expert's hypotheses.
        """
        priors, counts = self.priors[expert], self.counts[expert]
        for beam in range(len(priors)):
            inverse = np.float32(1) / (forecast[0, beam] + _TINY)
            mean_dbm = forecast[1, beam] * inverse
            variance = max(forecast[2, beam] * inverse - mean_dbm * mean_dbm, np.float32(0))
            self.levels_dbm[expert, beam] = mean_dbm
            self.variances[expert, beam] = variance + np.float32(added_variance)
            priors[beam] = forecast[0, beam] * counts[beam]
        mass = self.masses[expert] = weight * self.record(expert)
        factor, even = mass * (1 - flat) / (total(priors) + _TINY), mass * flat / total(counts)
        for beam in range(len(priors)):
            priors[beam] = np.float32(factor) * forecast[0, beam] + np.float32(even)

    def give_to(self, posterior: Posterior) -> None:
        """Make the mixture the prior of `posterior`, which must have been reset."""
        strata, hypotheses = len(posterior.sample.weights), len(posterior.priors)
        factor = np.float32(hypotheses / total(self.masses))
        for first in range(0, hypotheses, strata):
            expert = first // strata % EXPERTS
            for stratum in range(strata):
                index = np.uint32(first + stratum)
                beam = posterior.best_beams[index]
                posterior.priors[index] = factor * self.priors[expert, beam]
                posterior.levels_dbm[index] = self.levels_dbm[expert, beam]
                posterior.level_variances[index] = self.variances[expert, beam]
        posterior.state.equal_variances = posterior.state.summarised = False

    def learn(self, beam: int, level_dbm: float, share: float) -> float:
        """Update the records with one draw of the present user's outcome, of weight `share`.

        Returns the line-of-sight expert's share of the likelihood of that outcome.
        """
        likelihoods, mass, odds = self.likelihoods, total(self.masses), 0.0
        for expert in range(EXPERTS):
            prior, variance = self.priors[expert, beam], self.variances[expert, beam]
            error_db = level_dbm - self.levels_dbm[expert, beam]
            density = math.exp(-error_db * error_db / (2 * variance)) / math.sqrt(variance)
            likelihoods[expert] = prior * (density + _TINY)
            odds += prior * total(self.counts[expert]) / mass
            self.weight_sums[expert] += share * self.masses[expert] / self.record(expert) / mass
        add_scaled(self.responsibility_sums, share / total(likelihoods), likelihoods)
        self.state.gain += share * math.log(odds)
        return likelihoods[LINE_OF_SIGHT] / total(likelihoods)

    def end_user(self, kept: float) -> bool:
        """Fade the records by the factor `kept`, and say whether the site seems to have changed."""
        for expert in range(EXPERTS):
            self.responsibility_sums[expert] *= kept
            self.weight_sums[expert] *= kept
        state = self.state
        state.cusum = max(state.cusum + state.usual_gain / 2 - state.gain, 0.0)
        state.users = kept * state.users + 1
        state.usual_gain += (state.gain - state.usual_gain) / state.users
        state.gain = 0.0
        return state.cusum > self.constants.change_log_odds
