"""Beams that cover many data beams at once, made with phase shifters alone."""

import numpy as np

from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook

_POINTS_PER_WIDTH = 4
_ROUNDS = 60
# Spans are rounded to this many sizes in an octave, so that a tree of any size has few to design.
_SPANS_PER_OCTAVE = 12
_CHIRP_STRETCHES = (0.6, 0.8, 1.0, 1.2)


def flat_beams(elements: int, spans: np.ndarray) -> np.ndarray:
    """Weights (len(spans), elements) of a line, each flat over a span of widths around broadside.

    A width is the step between orthogonal beams, so `elements` of them cover all directions. Each
    beam starts as a chirp. It then takes turns at being flat and at being phase-only (Gerchberg
    and Saxton 1972), and the start that ends closest to flat is kept.
    """
    places = np.arange(elements) - (elements - 1) / 2
    offsets = np.fft.fftfreq(_POINTS_PER_WIDTH * elements, 1 / elements)
    wanted = (0.5 + _POINTS_PER_WIDTH * (spans[:, None] / 2 - abs(offsets))).clip(0, 1)
    sweeps = np.multiply.outer(_CHIRP_STRETCHES, np.maximum(spans - 1, 0))
    weights = np.exp(1j * np.pi * sweeps[..., None] * (places / elements) ** 2)
    for _ in range(_ROUNDS):
        phases = _phases(np.fft.fft(weights, len(offsets)))
        weights = _phases(np.fft.ifft(wanted * phases)[..., :elements])
    flatness = (wanted * abs(np.fft.fft(weights, len(offsets)))).sum(axis=-1)
    return weights[flatness.round(6).argmax(axis=0), np.arange(len(spans))] / np.sqrt(elements)


def _phases(values: np.ndarray) -> np.ndarray:
    """values / |values|, and 1 at a zero."""
    values += 1e-100
    values *= 1 / abs(values)
    return values


def box_beams(array: AntennaArray, centres: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Weights (count, antennas) that cover boxes: `centres` in (u, v), and `spans` in widths."""
    lines = []
    for elements, axis_spans in zip(array.shape, spans.T, strict=True):
        sizes = np.rint(_SPANS_PER_OCTAVE * np.log2(axis_spans))
        distinct, which = np.unique(sizes, return_inverse=True)
        lines.append(flat_beams(elements, 2 ** (distinct / _SPANS_PER_OCTAVE))[which])
    panels = lines[1][:, :, None] * lines[0][:, None, :]
    return panels.reshape(len(spans), array.elements) * array.steering_phases(centres)


def places_in_widths(codebook: Codebook) -> np.ndarray:
    """Where each data beam points, (beams, 2), in widths from broadside. A line has no height."""
    array = codebook.array
    places = codebook.directions * array.shape * array.spacing_wavelengths
    return places * (np.array(array.shape) > 1)


def covering_beams(codebook: Codebook, groups: list[np.ndarray], overlap: float) -> np.ndarray:
    """For each group of data beams, a box that spans their directions and `overlap` widths more."""
    array, places = codebook.array, places_in_widths(codebook)
    lows = np.reshape([places[group].min(axis=0) for group in groups], (-1, 2))
    highs = np.reshape([places[group].max(axis=0) for group in groups], (-1, 2))
    centres = (lows + highs) / 2 / array.shape / array.spacing_wavelengths
    return box_beams(array, centres, highs - lows + overlap)
