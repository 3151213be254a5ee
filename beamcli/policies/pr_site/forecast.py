"""Forecasts of an outcome: a user's best beam, and its level, which is what that beam pays.

A forecast is an array (2, 3, beams). Its two layers hold the outcomes over and under a dividing
level, so that a direct path and a faint echo from one direction are not averaged. Within a layer,
each beam has a weight w and a Gaussian level L, kept as the sums w, w L and w L^2. Forecasts are
therefore mixed by adding them.

A weight is that of one hypothesis with that best beam, so a layer's weights add up to its chance
only when summed over the table.
"""

import math

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import constant
from beamcli.kernels.vector import add_scaled

LAYERS, MOMENTS = 2, 3
LEAST_VARIANCE = np.float32(1)

_MOST_EXPONENT = 25.0
_MOST_DEVIATIONS = 4.0


def blurs(separation: np.ndarray, best_beams: np.ndarray, widths: float) -> np.ndarray:
    """(beams, beams). Row a spreads a chance of 1 over the hypotheses whose best beam is near a."""
    bumps = np.exp(-np.minimum((separation / widths) ** 2 / 2, _MOST_EXPONENT))
    return constant(bumps / (bumps @ np.bincount(best_beams, minlength=len(bumps)))[:, None])


@kernel
def add_outcome(
    layer: np.ndarray, blur: np.ndarray, chance: float, level_dbm: float, variance: float
) -> None:
    weight = np.float32(chance)
    first, second = np.float32(chance * level_dbm), np.float32(chance * (level_dbm**2 + variance))
    weights, firsts, seconds = layer[0], layer[1], layer[2]
    for beam in range(len(blur)):
        weights[beam] += weight * blur[beam]
        firsts[beam] += first * blur[beam]
        seconds[beam] += second * blur[beam]


@kernel
def add_vague(
    forecast: np.ndarray, blur: np.ndarray, level_dbm: float, variance: float, divide_dbm: float
) -> None:
    """Add a chance of 1 whose Gaussian level is so wide that each layer gets its side of it."""
    deviation_db = math.sqrt(variance)
    cut = min(max((divide_dbm - level_dbm) / deviation_db, -_MOST_DEVIATIONS), _MOST_DEVIATIONS)
    for layer in range(LAYERS):
        side = 1 - 2 * layer
        chance = math.erfc(side * cut / math.sqrt(2)) / 2
        shift = side * math.exp(-cut * cut / 2) / math.sqrt(2 * math.pi) / chance
        narrowed = variance * (1 + cut * shift - shift * shift)
        add_outcome(forecast[layer], blur, chance, level_dbm + deviation_db * shift, narrowed)


@kernel
def add_forecast(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for layer in range(LAYERS):
        for moment in range(MOMENTS):
            add_scaled(target[layer, moment], factor, source[layer, moment])


@kernel
def density(forecast: np.ndarray, beam: int, level_dbm: float) -> float:
    """The forecast's weight for that outcome, per dB."""
    result = 0.0
    for layer in range(LAYERS):
        weight = float(forecast[layer, 0, beam])
        if weight > 0:
            mean_dbm = forecast[layer, 1, beam] / weight
            variance = max(forecast[layer, 2, beam] / weight - mean_dbm**2, float(LEAST_VARIANCE))
            result += weight * bell(level_dbm - mean_dbm, variance)
    return result


@kernel
def bell(offset_db: float, variance: float) -> float:
    """The Gaussian density, per dB."""
    return math.exp(-(offset_db**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)
