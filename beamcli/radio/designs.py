"""Ways to make a codebook for an array."""

from dataclasses import replace

import numpy as np

from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook, directions_at


def paper_codebook(array: AntennaArray, beams: int | tuple[int, int] = 180) -> Codebook:
    """Return K beams evenly spaced in angle: beam a points 180 a / K degrees from the array's axis.

    A planar array repeats that for R rows of zenith 90 + 90 (row - (R - 1) // 2) / R degrees,
    which always include the horizon.
    """
    columns, rows = beam_grid(array, beams)
    zeniths_deg = 90 + 90 * (np.arange(rows) - (rows - 1) // 2) / rows
    return _steered(array, directions_at(180 * np.arange(columns) / columns, zeniths_deg))


def dft_codebook(array: AntennaArray, beams: int | tuple[int, int]) -> Codebook:
    """Return an oversampled DFT codebook.

    Of the K beams along an axis, beam a points at the cosine (K // 2 - a) / (K d), where d is the
    element spacing in wavelengths.
    """
    cosines = [
        (count // 2 - np.arange(count)) / (count * array.spacing_wavelengths)
        for count in beam_grid(array, beams)
    ]
    return _steered(array, np.column_stack([axis.ravel() for axis in np.meshgrid(*cosines)]))


def pseudo_random_weights(array: AntennaArray, beams: int, phase_bits: int | None) -> np.ndarray:
    """Weights (beams, elements) of equal magnitude, whose phases are a fixed uniform draw."""
    phases_rad = np.random.default_rng(0).uniform(0, 2 * np.pi, (beams, array.elements))
    return quantised_weights(np.exp(1j * phases_rad), phase_bits) / np.sqrt(array.elements)


def quantised_weights(weights: np.ndarray, bits: int | None) -> np.ndarray:
    """Weights of any shape, each phase rounded to a multiple of 360 / 2^bits degrees.

    Magnitudes are kept. Without `bits` the phase shifters are exact, and nothing changes.
    """
    if bits is None:
        return weights
    step_rad = 2 * np.pi / 2**bits
    return abs(weights) * np.exp(1j * (np.round(np.angle(weights) / step_rad) * step_rad))


def quantised(codebook: Codebook, phase_bits: int | None) -> Codebook:
    """The codebook with its phases rounded for phase shifters of `phase_bits` bits."""
    assert codebook.weights is not None
    return replace(codebook, weights=quantised_weights(codebook.weights, phase_bits))


def beam_grid(array: AntennaArray, beams: int | tuple[int, int]) -> tuple[int, int]:
    """Return the beams' grid as (columns, rows). A single count is factored to suit the array."""
    if isinstance(beams, tuple):
        return beams
    if not array.planar:
        return beams, 1
    ideal_rows = np.sqrt(beams * array.shape[1] / array.shape[0])
    divisors = [rows for rows in range(1, beams + 1) if beams % rows == 0]
    rows = min(divisors, key=lambda rows: round(abs(np.log(rows / ideal_rows)), 9))
    return beams // rows, rows


def _steered(array: AntennaArray, aims: np.ndarray) -> Codebook:
    return Codebook(array, array.steering(aims) / np.sqrt(array.elements), aims=aims)
