"""The probes that pr-probe may read, and the gain of each for a path in each direction."""

from typing import NamedTuple

import numpy as np

from beamcli.limits import MAX_TABLE_VALUES, check_limit
from beamcli.policies.contract import Problem
from beamcli.policies.inference.wide_beams import box_beams
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook

_GRID_DENSITY = 0.5
_COVERAGE_EXPONENT = 1.5
_MEAN_ELEVATION_DEG = 10.0
_STEEP_SHARE = 0.05
_BROADSIDE_EXPONENT = 0.2
_COMB_LOBES = (2, 4, 8)
_SWEEPS = 1024
_ROLLED_SHARE = 0.25
_FLOOR_SHARE = 0.9


class ProbeSet(NamedTuple):
    """A direction is a row of `gains`. Rows lie on a grid, so that near rows are alike.

    weights: (wide beams, antennas).
    gains: (directions, data beams + wide beams), linear, and 1 at a data beam's highest peak.
    shares: (directions,), the chance that a path leaves that way.
    columns: directions in a row of the grid.
    per_width: directions in one beam's width.
    measured: whether the gains were measured, so that no phase is known and a floor is likely.
    """

    weights: np.ndarray
    gains: np.ndarray
    shares: np.ndarray
    columns: int
    per_width: float
    measured: bool

    @staticmethod
    def new(problem: Problem, wide: bool) -> "ProbeSet":
        codebook = problem.codebook
        if codebook is None or (not codebook.coherent and problem.prior_dbm is not None):
            return _of_sweeps(problem)
        array, grid = codebook.array, codebook.direction_grid(_GRID_DENSITY)
        weights = wide_probes(array) if wide else np.zeros((0, array.elements), complex)
        size = len(grid) * (codebook.beams + len(weights))
        check_limit("Values in pr-probe's table of directions by probes", size, MAX_TABLE_VALUES)
        gains = codebook.gains(grid)
        peak, coverage = gains.max(), gains.max(axis=1) / gains.max()
        if len(weights):
            gains = np.hstack([gains, Codebook(array, weights).gains(grid)])
        # Users are served where the beams reach, and mostly near the horizon.
        elevations_deg = abs(np.degrees(np.arcsin(grid[:, 1])))
        shares = np.exp(-elevations_deg / _MEAN_ELEVATION_DEG) + _STEEP_SHARE
        shares *= np.maximum(coverage, 1e-6) ** _COVERAGE_EXPONENT
        # Directions near the array's axis all look alike, and would take too much of the prior.
        shares *= (1.001 - grid[:, 0] ** 2) ** _BROADSIDE_EXPONENT
        columns = int(np.sum(grid[:, 1] == grid[0, 1]))
        per_width = columns * np.median(codebook.widths[:, 0]) / 2
        measured = not codebook.coherent
        return ProbeSet(weights, gains / peak, shares / shares.sum(), columns, per_width, measured)


def wide_probes(array: AntennaArray) -> np.ndarray:
    """Phase-only weights (probes, antennas): boxes, and combs of several boxes along u.

    A box spans half of all directions, or a quarter, and so on down to two widths. Boxes of a
    size overlap by half. A comb is a box times a chirp whose spectrum is evenly spaced lines.
    """
    shape, probes = np.array(array.shape), [np.zeros((0, array.elements), complex)]
    across = np.arange(array.elements) % shape[0]
    span = shape.astype(float)
    while span.prod() > 2:
        span[span.argmax()] /= 2
        steps = np.where(span < shape, np.maximum(span / 2, 1), shape)
        for lobes in (1, *_COMB_LOBES):
            repeats = shape[0] / lobes / span[0]
            if lobes == 1 or (span[0] >= 2 and 2 <= repeats <= 4):
                places = np.meshgrid(*map(np.arange, shape / (lobes, 1) / steps))
                centres = np.reshape(places, (2, -1)).T * steps / shape / array.spacing_wavelengths
                boxes = box_beams(array, centres, np.tile(span, (len(centres), 1)))
                probes.append(boxes * np.exp(1j * np.pi * across**2 / lobes * (lobes > 1)))
    return np.concatenate(probes)


def _of_sweeps(problem: Problem) -> ProbeSet:
    """Other links' sweeps stand for directions, in the order of their best beams.

    Their floor is taken off, as this link has its own. Some are rolled along the beams, in case
    those links missed a direction.
    """
    assert problem.prior_dbm is not None
    (links, beams), random = problem.prior_dbm.shape, np.random.default_rng(0)
    rows = np.resize(random.permutation(links), (_SWEEPS, 1))
    shifts = (random.random(rows.shape) < _ROLLED_SHARE) * random.integers(beams, size=rows.shape)
    sweeps_dbm = problem.prior_dbm[rows, (np.arange(beams) + shifts) % beams]
    gains = 10 ** ((sweeps_dbm - sweeps_dbm.max(axis=1, keepdims=True)) / 10)
    gains -= _FLOOR_SHARE * gains.min(axis=1, keepdims=True)
    gains = gains[np.argsort(gains.argmax(axis=1), kind="stable")]
    gains /= gains.max(axis=1, keepdims=True)
    per_width = _SWEEPS * np.mean(problem.separation <= 0.5)
    shares = np.full(_SWEEPS, 1 / _SWEEPS)
    return ProbeSet(np.zeros((0, 0), complex), gains, shares, _SWEEPS, per_width, True)
