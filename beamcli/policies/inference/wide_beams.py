"""Wide beams: phase-only weights that cover many data beams at once.

Sizes are in beam widths. A width is the step in direction between two orthogonal beams, so the
directions of a linear array of N elements span N widths.
"""

import numpy as np

from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook

# By default a wide beam spans the directions of its data beams and this many widths more.
OVERLAP_WIDTHS = 0.5

_POINTS_PER_WIDTH = 4
_ITERATIONS = 60
# Spans are rounded to this many sizes per doubling, so that few distinct beams are designed.
_SPANS_PER_OCTAVE = 12
_CHIRP_STRETCHES = (0.6, 0.8, 1.0, 1.2)


def flat_beams(elements: int, spans: np.ndarray) -> np.ndarray:
    """Return the weights (len(spans), elements) of flat beams at a linear array's broadside.

    Each of `spans` is the extent of one beam, in beam widths.

    Each beam starts as a chirp, whose phase is quadratic along the array. The iteration of
    Gerchberg and Saxton (1972) then makes its pattern flat and its weights phase-only in turn.
    Several chirps are tried, and the one that ends closest to flat is kept.
    """
    places = np.arange(elements) - (elements - 1) / 2
    offsets = np.fft.fftfreq(_POINTS_PER_WIDTH * elements, 1 / elements)
    wanted = (0.5 + _POINTS_PER_WIDTH * (spans[:, None] / 2 - abs(offsets))).clip(0, 1)
    chirp_spans = np.multiply.outer(_CHIRP_STRETCHES, np.maximum(spans - 1, 0))
    weights = np.exp(1j * np.pi * chirp_spans[..., None] * (places / elements) ** 2)
    for _ in range(_ITERATIONS):
        phases = _phases(np.fft.fft(weights, len(offsets)))
        weights = _phases(np.fft.ifft(wanted * phases)[..., :elements])
    flatness = (wanted * abs(np.fft.fft(weights, len(offsets)))).sum(axis=-1)
    return weights[flatness.round(6).argmax(axis=0), np.arange(len(spans))] / np.sqrt(elements)


def _phases(values: np.ndarray) -> np.ndarray:
    """values / |values| in place, and 1 where a value is zero."""
    values += 1e-100
    values *= 1 / abs(values)
    return values


def box_beams(array: AntennaArray, centres: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Phase-only weights (count, antennas) that each cover a box of directions.

    centres: (count, 2), the direction cosines (u, v). spans: (count, 2), in widths along u and v.
    The weights undo the phase errors of a calibrated array.
    """
    lines = []
    for elements, axis_spans in zip(array.shape, spans.T, strict=True):
        sizes = np.rint(_SPANS_PER_OCTAVE * np.log2(axis_spans))
        distinct, which = np.unique(sizes, return_inverse=True)
        lines.append(flat_beams(elements, 2 ** (distinct / _SPANS_PER_OCTAVE))[which])
    panels = lines[1][:, :, None] * lines[0][:, None, :]
    return panels.reshape(len(spans), array.elements) * array.steering_phases(centres)


def places_in_widths(codebook: Codebook) -> np.ndarray:
    """Return each data beam's direction (u, v) in beam widths from broadside, (beams, 2).

    For a linear array, v is 0.
    """
    array = codebook.array
    places = codebook.directions * array.shape * array.spacing_wavelengths
    return places * (np.array(array.shape) > 1)


def compact_groups(beams: np.ndarray, places: np.ndarray, count: int) -> list[np.ndarray]:
    """Divide `beams` into `count` groups of about equal size, each of neighbouring directions.

    Each cut goes across the axis on which the beams spread more. `places` holds the directions of
    all the codebook's beams, from `places_in_widths`.
    """
    if count == 1:
        return [beams]
    along = places[beams, np.ptp(places[beams], axis=0).argmax()]
    beams, share = beams[np.argsort(along, kind="stable")], count // 2
    cut = len(beams) * share // count
    first, second = beams[:cut], beams[cut:]
    return compact_groups(first, places, share) + compact_groups(second, places, count - share)


def covering_beams(codebook: Codebook, groups: list[np.ndarray], overlap: float) -> np.ndarray:
    """Return the weights (groups, antennas) of one wide beam for each group of data beams.

    Each wide beam spans the directions of its group and `overlap` beam widths more.
    """
    array, places = codebook.array, places_in_widths(codebook)
    lows = np.reshape([places[group].min(axis=0) for group in groups], (-1, 2))
    highs = np.reshape([places[group].max(axis=0) for group in groups], (-1, 2))
    centres = (lows + highs) / 2 / array.shape / array.spacing_wavelengths
    return box_beams(array, centres, highs - lows + overlap)


def tiling_beams(codebook: Codebook, count: int) -> np.ndarray:
    """Return the weights (count, antennas) of wide beams that together cover the data beams."""
    groups = compact_groups(np.arange(codebook.beams), places_in_widths(codebook), count)
    return covering_beams(codebook, groups, OVERLAP_WIDTHS)
