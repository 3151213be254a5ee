"""The first round: phase-only beams that are designed together, before any reading.

A path in direction i gives the round's beams W the amplitudes a_i = |W^H steering(i)|. Its power is
unknown, so only the unit vector u_i = a_i / |a_i| tells directions apart. Direction i is mistaken
for direction j about in proportion to

    K_ij = (1 + d_ij)^-3,    d_ij = 2 |a_i|^2 (1 - u_i . u_j) / (3 noise).

A mistake is harmless if j's best beam is within 1 dB for i, or if the next round can still sweep
from j's best beam to i's. The beams start as `tiling_beams`, and their phases climb

    the mean over i of log (sum of K_ij over the harmless j / sum of all K_ij),

which is neighbourhood components analysis (Goldberger, Roweis, Hinton and Salakhutdinov 2004).
"""

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.policies.inference.gain_table import GainTable
from beamcli.policies.inference.wide_beams import tiling_beams
from beamcli.radio.codebook import squared
from beamcli.radio.designs import quantised_weights

# The exponent in K. Its tail is heavy because some links are far noisier than others.
_TAIL = 3
_ITERATIONS, _FIRST_STEP_RAD, _MOMENTUM = 160, 0.2, 0.8
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 256, 512
_WITHIN_1DB = 10**-0.1


def designed_beams(
    problem: Problem, table: GainTable, shares: np.ndarray, count: int, later: int, noise: float
) -> np.ndarray:
    """Return the weights (count, antennas) of the first round, if the next has `later` probes.

    `shares` is a path's chance of each of `table.directions`. `noise` stands for thermal noise and
    other paths, and is relative to a beam's gain averaged over all directions.
    """
    assert problem.codebook is not None
    array, best_beams = problem.codebook.array, table.best_beams
    steering = (array.steering(table.directions) / array.elements**0.5).astype(np.complex64)
    reach = np.sort(problem.separation, axis=1)[:, min(later, problem.arms - 1), None]
    harmless = (problem.separation < reach).T[best_beams]
    harmless |= table.gains[:, : problem.arms] >= _WITHIN_1DB * table.coverage[:, None]

    random, cumulative = np.random.default_rng(0), np.cumsum(shares)
    size = min(max(2 * problem.arms, _FEWEST_DIRECTIONS), _MOST_DIRECTIONS)
    phases_rad = np.angle(tiling_beams(problem.codebook, count))
    velocity = np.zeros_like(phases_rad)
    for iteration in range(_ITERATIONS):
        quantiles = (np.arange(size) + random.random()) / size
        rows = np.searchsorted(cumulative, quantiles * cumulative[-1])
        loaded = quantised_weights(np.exp(1j * phases_rad), problem.phase_bits)
        arguments = steering[rows], harmless[rows][:, best_beams[rows]], noise
        velocity = _MOMENTUM * velocity + phase_gradient(loaded.astype(np.complex64), *arguments)
        step_rad = _FIRST_STEP_RAD * (1 - 0.8 * iteration / _ITERATIONS)
        phases_rad += step_rad * velocity / max(np.sqrt(np.mean(velocity**2)), 1e-30)
    return np.exp(1j * phases_rad) / array.elements**0.5


def phase_gradient(
    weights: np.ndarray, steering: np.ndarray, harmless: np.ndarray, noise: float
) -> np.ndarray:
    """Return the gradient of the objective with respect to the phases of `weights`.

    The objective is the one in this module's docstring, but summed over i and not averaged.

    weights: (probes, antennas), of magnitude 1. steering: (directions, antennas), of norm 1.
    harmless: bool (directions, directions), whether mistaking direction i for j is harmless.
    """
    fields = steering @ weights.conj().T
    # Noise keeps a reading from showing the full depth of a null.
    amplitudes = np.sqrt(squared(fields) + noise / 8)
    lengths = np.linalg.norm(amplitudes, axis=1, keepdims=True)
    units, scales = amplitudes / lengths, 2 / (_TAIL * noise) * lengths**2
    distances = scales * (1 - units @ units.T)
    nearness = 1 / (1 + distances)
    kernel = nearness * nearness * nearness
    upper, lower = (kernel * harmless).sum(axis=1)[:, None], kernel.sum(axis=1)[:, None]

    # The chain rule, from the distances back to the phases.
    by_distances = _TAIL * kernel * nearness * (1 / lower - harmless / upper)
    by_units = -(scales * (by_distances @ units) + by_distances.T @ (scales * units))
    by_lengths = 2 * (by_distances * distances).sum(axis=1, keepdims=True) / lengths
    along = (by_units * units).sum(axis=1, keepdims=True)
    by_amplitudes = (by_units - along * units) / lengths + by_lengths * units
    return (((by_amplitudes / amplitudes * fields.conj()).T @ steering) * weights.conj()).imag
