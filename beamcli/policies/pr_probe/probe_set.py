"""The probes that pr-probe may read, and what each makes of a path in each direction."""

from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import kernel
from beamcli.limits import MAX_TABLE_VALUES
from beamcli.policies.contract import Problem
from beamcli.policies.inference.channel_prior import ChannelPrior, resampled_sweeps_db
from beamcli.policies.inference.gain_table import GainTable
from beamcli.policies.inference.wide_beams import box_beams
from beamcli.policies.pr_probe.coded_beams import coded_beams
from beamcli.policies.pr_probe.constants import Constants
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import quantised_weights

_GRID_DENSITY = 0.5
_COMB_LOBES = (2, 4, 8)
# A first burst of at least this many probes is coded, up to the second number.
_FEWEST_CODED, _MOST_CODED = 5, 32
_SWEEPS = 1024
_FLOOR_SHARE = 0.9


class ProbeSet(NamedTuple):
    """A direction is a row of `gains`. Rows lie on a grid, so that near rows are alike.

    weights: (own beams, antennas). The last `coded` of them are the first burst.
    gains: uint32 (directions, probes), data beams first. `gain_in` takes from each the gain G, 1 at
        a data beam's highest peak, and `spread_in` the mean of G around that direction.
    shares: (directions,), the chance that a path leaves that way.
    best_beams: (directions,), the data beam that serves each best.
    columns: directions in a row of the grid.
    per_width: directions in one beam's width.
    """

    weights: np.ndarray
    coded: int
    gains: np.ndarray
    shares: np.ndarray
    best_beams: np.ndarray
    columns: int
    per_width: float

    @staticmethod
    def new(problem: Problem, wide: bool, burst: int, tuned: Constants) -> "ProbeSet":
        codebook = problem.codebook
        if codebook is None or (not codebook.coherent and problem.prior_dbm is not None):
            return _of_sweeps(problem, wide, tuned)
        grid = codebook.direction_grid(_GRID_DENSITY)
        measured = [problem.probing_codebook] if wide and problem.probing_codebook else []
        table = GainTable.of(codebook, grid, *measured)
        shares = ChannelPrior().direction_shares(codebook, table)
        weights, coded = np.zeros((0, codebook.array.elements), complex), 0
        if wide and problem.own_beams_allowed and not problem.measured_probes:
            weights = boxes_and_combs(codebook.array)
            coded = min(burst, _MOST_CODED) if burst >= _FEWEST_CODED else 0
            if (values := len(grid) * (codebook.beams + len(weights) + coded)) > MAX_TABLE_VALUES:
                raise BeamcliError(
                    f"pr-probe's table of directions by probes would hold {values:,} values, past "
                    f"the limit of {MAX_TABLE_VALUES:,}. Give pr-probe:wide=false to read only "
                    "the data beams, or use fewer antennas."
                )
            if coded:
                opening = coded_beams(codebook.array, table, shares, coded, problem.phase_bits)
                weights = np.vstack([weights, opening])
            table = GainTable.of(codebook, grid, quantised_weights(weights, problem.phase_bits))
        per_width = table.columns * np.median(codebook.widths[:, 0]) / 2
        gains = _with_spread(table, problem.separation, tuned)
        return ProbeSet(weights, coded, gains, shares, table.best_beams, table.columns, per_width)


def boxes_and_combs(array: AntennaArray) -> np.ndarray:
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


def _of_sweeps(problem: Problem, wide: bool, tuned: Constants) -> ProbeSet:
    """Other links' sweeps stand for directions, in the order of their best beams.

    Their floor is taken off, as this link has its own.
    """
    assert problem.prior_dbm is not None
    random, beams = np.random.default_rng(0), problem.arms
    if wide and problem.prior_probes_dbm is not None:
        # Probing beams lie in no order, so these sweeps cannot be rolled.
        sweeps_dbm = np.hstack([problem.prior_dbm, problem.prior_probes_dbm])
        gains_db = resampled_sweeps_db(sweeps_dbm, _SWEEPS, random, varied_share=0)
    else:
        gains_db = resampled_sweeps_db(problem.prior_dbm, _SWEEPS, random)
    gains = 10 ** (gains_db / 10)
    gains -= _FLOOR_SHARE * gains.min(axis=1, keepdims=True)
    gains = gains[np.argsort(gains[:, :beams].argmax(axis=1), kind="stable")]
    gains /= gains[:, :beams].max(axis=1, keepdims=True)
    table = GainTable(np.zeros((_SWEEPS, 2)), gains, beams)
    return ProbeSet(
        weights=np.zeros((0, 0), complex),
        coded=0,
        gains=_with_spread(table, problem.separation, tuned),
        shares=np.full(_SWEEPS, 1 / _SWEEPS),
        best_beams=table.best_beams,
        columns=_SWEEPS,
        per_width=_SWEEPS * np.mean(problem.separation <= 0.5),
    )


def _with_spread(table: GainTable, separation: np.ndarray, tuned: Constants) -> np.ndarray:
    """`ProbeSet.gains`. The mean is weighted by exp(-distance of best beams / spread_widths).

    Each number keeps the upper half of its float32, good to 0.02 dB, so one look-up finds both.
    """
    beams, groups, sizes = np.unique(table.best_beams, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(table.gains[np.argsort(groups)], np.cumsum(sizes) - sizes)
    nearness = np.exp(-separation[np.ix_(beams, beams)] / tuned.spread_widths)
    spread = (nearness / nearness.sum(axis=1, keepdims=True) / sizes) @ sums
    upper, lower = (
        (each.astype(np.float32).view(np.uint32) + 0x8000) >> 16 for each in (table.gains, spread)
    )
    return upper << 16 | lower[groups]


@kernel
def gain_in(word: np.uint32) -> np.float32:
    return np.uint32(word & 0xFFFF0000).view(np.float32)


@kernel
def spread_in(word: np.uint32) -> np.float32:
    return np.uint32(word << 16).view(np.float32)
