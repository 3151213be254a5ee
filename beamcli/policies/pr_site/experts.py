"""A mixture of experts over a user's outcome, with a CUSUM test for a changed site.

An outcome is a user's best beam and its level, which is what that beam pays. Each expert k gives a
forecast f[k] of it and a prior weight w[k], which may differ from user to user. The mixture is

    f = sum of p[k] f[k],    p[k] proportional to w[k] (R[k] + 4) / (W[k] + 4).

R[k] sums the expert's responsibilities p[k] f[k](outcome) / f(outcome) over past users, and W[k]
its prior weights. The ratio is a step of online expectation-maximisation (Jacobs, Jordan, Nowlan
and Hinton 1991, "Adaptive mixtures of local experts").

With x a user's -log f(outcome) less its running mean, the CUSUM statistic S becomes
max(0, S + min(x, 4) - 0.7) (Page 1954, "Continuous inspection schemes").

A forecast is an array (2, 3, beams). Its two layers hold the outcomes over and under a dividing
level, so that a direct path and a faint echo from one direction are not averaged. Within a layer,
each beam has a weight w and a Gaussian level L, kept as the moments w, w L and w L^2. Forecasts are
therefore mixed by adding them. A weight is that of one hypothesis with that best beam, so the
weights add up to a chance only when summed over the table of pr-bayes.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled
from beamcli.policies.inference.correlations import gaussian_kernel
from beamcli.policies.pr_site.constants import TUNED

LINE_OF_SIGHT, NEIGHBOURS, STATION, ANY_BEAM, ANYTHING = range(5)

_EXPERTS, _LAYERS, _MOMENTS = 5, 2, 3
_ZERO, _LEAST_VARIANCE = np.float32(0), np.float32(1)
_LEAST_BLUR, _MOST_DEVIATIONS = 1e-11, 4.0


def blurs(separation: np.ndarray, best_beams: np.ndarray) -> np.ndarray:
    """(beams, beams). Row a spreads a chance of 1 over the hypotheses whose best beam is near a."""
    bumps = np.maximum(gaussian_kernel(separation, TUNED.blur_widths), _LEAST_BLUR)
    return constant(bumps / (bumps @ np.bincount(best_beams, minlength=len(bumps)))[:, None])


@bulky_kernel
def add_outcome(
    layer: np.ndarray, blur: np.ndarray, chance: float, level_dbm: float, variance: float
) -> None:
    """Add to one layer of a forecast a Gaussian level at the beams of `blur`."""
    weight, first = np.float32(chance), np.float32(chance * level_dbm)
    second = np.float32(chance * (level_dbm * level_dbm + variance))
    weights, firsts, seconds = layer[0], layer[1], layer[2]
    for beam in range(len(blur)):
        weights[beam] += weight * blur[beam]
        firsts[beam] += first * blur[beam]
        seconds[beam] += second * blur[beam]


@bulky_kernel
def add_wide_outcome(
    forecast: np.ndarray, blur: np.ndarray, level_dbm: float, variance: float, divide_dbm: float
) -> None:
    """Add a chance of 1 whose level is so wide that each layer gets its truncated side of it."""
    deviation_db = math.sqrt(variance)
    cut = min(max((divide_dbm - level_dbm) / deviation_db, -_MOST_DEVIATIONS), _MOST_DEVIATIONS)
    for layer in range(len(forecast)):
        side = 1 - 2 * layer
        chance = math.erfc(side * cut / math.sqrt(2)) / 2
        shift = side * normal_density(cut, 1.0) / chance
        narrowed = variance * (1 + cut * shift - shift * shift)
        add_outcome(forecast[layer], blur, chance, level_dbm + deviation_db * shift, narrowed)


@bulky_kernel
def add_forecast(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for layer in range(len(target)):
        for moment in range(target.shape[1]):
            add_scaled(target[layer, moment], factor, source[layer, moment])


@kernel
def scale_forecast(forecast: np.ndarray, factor: float) -> None:
    add_forecast(forecast, factor - 1, forecast)


@kernel
def normal_density(offset: float, variance: float) -> float:
    return math.exp(-offset * offset / (2 * variance)) / math.sqrt(2 * math.pi * variance)


@kernel
def _level_of(layer: np.ndarray, beam: int) -> tuple[np.float32, np.float32]:
    """The mean and the variance, from the moments."""
    mean_dbm = layer[1, beam] / layer[0, beam]
    return mean_dbm, max(layer[2, beam] / layer[0, beam] - mean_dbm * mean_dbm, _LEAST_VARIANCE)


class ExpertMixture(NamedTuple):
    """forecasts: (experts, 2, 3, beams), each of chance 1 or else empty.
    prior_weights, weights: w and p for the present user, both divided by the total of p.
    likelihoods: p[k] f[k] at one outcome.
    responsibility_sums, weight_sums: R and W.
    prior: (2, 3, beams), the mixture, with each layer's weight, mean level and variance.

    `state.loss` is -log f at the present user's outcomes, and `state.usual_loss` its running mean.
    """

    forecasts: np.ndarray
    prior_weights: np.ndarray
    weights: np.ndarray
    likelihoods: np.ndarray
    responsibility_sums: np.ndarray
    weight_sums: np.ndarray
    prior: np.ndarray
    state: Scalars

    @staticmethod
    def new(beams: int) -> "ExpertMixture":
        return ExpertMixture(
            forecasts=aligned(np.zeros((_EXPERTS, _LAYERS, _MOMENTS, beams))),
            prior_weights=np.zeros(_EXPERTS),
            weights=np.zeros(_EXPERTS),
            likelihoods=np.zeros(_EXPERTS),
            responsibility_sums=np.zeros(_EXPERTS),
            weight_sums=np.zeros(_EXPERTS),
            prior=aligned(np.zeros((_LAYERS, _MOMENTS, beams))),
            state=scalars(loss=0.0, usual_loss=0.0, cusum=0.0, users=0),
        )

    def forget(self) -> None:
        self.responsibility_sums.fill(0.0)
        self.weight_sums.fill(0.0)
        self.state.usual_loss, self.state.cusum, self.state.users = 0.0, 0.0, 0

    def clear(self) -> None:
        """Make room for the next user's forecasts."""
        for expert in range(len(self.forecasts)):
            self.forecasts[expert].fill(_ZERO)
            self.prior_weights[expert] = 0.0
        self.state.loss = 0.0

    def mix(self, pooled_share: float) -> np.ndarray:
        """Fill `prior`, and give it.

        The neighbours' outcomes repeat what their pooled readings say, and can confirm themselves.
        So `ANY_BEAM` is given at least 4 * `pooled_share` times the weight of `NEIGHBOURS`.
        """
        prior, weights, total = self.prior, self.weights, 0.0
        for expert in range(len(weights)):
            earned = self.responsibility_sums[expert] + TUNED.record_users
            record = earned / (self.weight_sums[expert] + TUNED.record_users)
            weights[expert] = record * self.prior_weights[expert]
            total += weights[expert]
        least = TUNED.pool_any_beam_weight * pooled_share * weights[NEIGHBOURS]
        added = max(least - weights[ANY_BEAM], 0.0)
        # Its record must not gain by that, so the prior weight grows too.
        weights[ANY_BEAM] += added
        self.prior_weights[ANY_BEAM] += added
        total += added
        prior.fill(_ZERO)
        for expert in range(len(weights)):
            self.prior_weights[expert] /= total
            weights[expert] /= total
            add_forecast(prior, weights[expert], self.forecasts[expert])
        for layer in range(len(prior)):
            for beam in range(prior.shape[2]):
                prior[layer, 1, beam], prior[layer, 2, beam] = _level_of(prior[layer], beam)
        return prior

    def learn(self, beam: int, level_dbm: float, share: float) -> None:
        """Share out the responsibility for an outcome that stands for `share` of the user."""
        likelihoods, total = self.likelihoods, 0.0
        for expert in range(len(likelihoods)):
            # A level that no expert foresaw goes to the vaguest.
            likelihoods[expert] = 1e-30 if expert == ANYTHING else 0.0
            for index in range(_LAYERS):
                layer = self.forecasts[expert, index]
                if layer[0, beam] > 0:
                    mean_dbm, variance = _level_of(layer, beam)
                    density = normal_density(level_dbm - float(mean_dbm), np.float64(variance))
                    likelihoods[expert] += self.weights[expert] * layer[0, beam] * density
            total += likelihoods[expert]
        for expert in range(len(likelihoods)):
            self.responsibility_sums[expert] += share * likelihoods[expert] / total
            self.weight_sums[expert] += share * self.prior_weights[expert]
        self.state.loss -= share * math.log(total)

    def end_user(self) -> bool:
        """After the user's last outcome. Tells whether the site seems to have changed."""
        for expert in range(len(self.weights)):
            self.responsibility_sums[expert] *= TUNED.record_kept
            self.weight_sums[expert] *= TUNED.record_kept
        state = self.state
        excess = state.loss - state.usual_loss
        if state.users:
            excess = min(excess, TUNED.cusum_most_excess)
            state.cusum = max(state.cusum + excess - TUNED.cusum_drift, 0.0)
        state.users += 1
        state.usual_loss += excess / min(state.users, TUNED.cusum_users)
        return state.cusum > TUNED.cusum_alarm
