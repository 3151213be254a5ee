"""A fixed set of phase-only probes whose readings, taken together, tell the best data beam.

A path in direction i gives the probes the amplitudes a_i = |W^H steering(i)|. Its power is unknown,
so only the unit vector u_i = a_i / |a_i| tells directions apart, and i is taken for j about as

    K_ij = (1 + d_ij)^-k,    d_ij = 2 |a_i|^2 (1 - u_i . u_j) / (k noise).

The phases of W follow the gradient of the mean over i of

    log (sum of K_ij over the j whose best beam serves i within 1 dB / sum of all K_ij),

which is neighbourhood components analysis (Goldberger, Roweis, Hinton and Salakhutdinov 2004).
"""

import numpy as np

from beamcli.policies.inference.gain_table import GainTable
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import squared
from beamcli.radio.designs import quantised_weights

# Thermal noise and other paths, as a share of a probe's mean gain.
_NOISE = 0.3
# The exponent k. The tail is heavy because some links are far noisier than others.
_TAIL = 3
_ROUNDS, _FIRST_STEP_RAD, _MOMENTUM = 160, 0.2, 0.8
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 256, 512
_WITHIN_1DB = 10**-0.1


def coded_beams(
    array: AntennaArray, table: GainTable, shares: np.ndarray, count: int, phase_bits: int | None
) -> np.ndarray:
    """Weights (count, antennas), for paths that leave along `table.directions` by `shares`."""
    random, reached = np.random.default_rng(0), np.cumsum(shares)
    steering = (array.steering(table.directions) / array.elements**0.5).astype(np.complex64)
    serves = table.gains[:, : table.data_beams] >= _WITHIN_1DB * table.coverage[:, None]
    size = min(max(2 * table.data_beams, _FEWEST_DIRECTIONS), _MOST_DIRECTIONS)
    phases_rad, best_beams = random.uniform(0, 2 * np.pi, (count, array.elements)), table.best_beams
    velocity = np.zeros_like(phases_rad)
    for done in range(_ROUNDS):
        rows = np.searchsorted(reached, (np.arange(size) + random.random()) / size * reached[-1])
        weights = quantised_weights(np.exp(1j * phases_rad), phase_bits).astype(np.complex64)
        alike = serves[rows][:, best_beams[rows]]
        velocity = _MOMENTUM * velocity + phase_gradient(weights, steering[rows], alike)
        step_rad = _FIRST_STEP_RAD * (1 - 0.8 * done / _ROUNDS)
        phases_rad += step_rad * velocity / max(np.sqrt(np.mean(velocity**2)), 1e-30)
    return np.exp(1j * phases_rad) / array.elements**0.5


def phase_gradient(weights: np.ndarray, steering: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Of the sum over i of the logarithm above, by the phases of `weights` (probes, antennas).

    steering: (directions, antennas), of norm 1. alike: bool (i, j), the terms of the upper sum.
    """
    fields = steering @ weights.conj().T
    # A null is never read as deeper than the noise.
    amplitudes = np.sqrt(squared(fields) + _NOISE / 8)
    lengths = np.linalg.norm(amplitudes, axis=1, keepdims=True)
    units, scales = amplitudes / lengths, 2 / (_TAIL * _NOISE) * lengths**2
    distances = scales * (1 - units @ units.T)
    nearness = 1 / (1 + distances)
    kernel = nearness * nearness * nearness
    right, whole = (kernel * alike).sum(axis=1, keepdims=True), kernel.sum(axis=1, keepdims=True)

    by_distances = _TAIL * kernel * nearness * (1 / whole - alike / right)
    by_units = -(scales * (by_distances @ units) + by_distances.T @ (scales * units))
    by_lengths = 2 * (by_distances * distances).sum(axis=1, keepdims=True) / lengths
    along = (by_units * units).sum(axis=1, keepdims=True)
    by_amplitudes = (by_units - along * units) / lengths + by_lengths * units
    return (((by_amplitudes / amplitudes * fields.conj()).T @ steering) * weights.conj()).imag
