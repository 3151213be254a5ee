"""The probes that pr-probe may read, and each probe's gain for a path in each direction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import kernel
from beamcli.limits import MAX_TABLE_VALUES
from beamcli.policies.contract import Problem
from beamcli.policies.inference.channel_prior import direction_shares, resampled_sweeps_db
from beamcli.policies.inference.gain_table import GainTable
from beamcli.policies.inference.wide_beams import box_beams
from beamcli.policies.pr_probe.constants import Constants
from beamcli.policies.pr_probe.first_round import designed_beams
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import quantised_weights

# The grid has about five directions in a beam width. A planar array of more elements than this gets
# half as many on each axis, to keep its table small.
_MOST_ELEMENTS_FOR_FINE_GRID = 128
# A first round is designed as a whole if it has at least 4 probes. At most 32 are designed.
_FEWEST_DESIGNED, _MOST_DESIGNED = 4, 32
# Wide beams are used only if this share of the paths lies in the main lobe of a data beam.
_LEAST_SERVED_SHARE = 0.75
_SWEEPS = 1024
_FLOOR_SHARE = 0.9


class ProbeSet(NamedTuple):
    """The probes, in order: the data beams, any measured probing beams, and our own wide beams.

    weights: (own beams, antennas). The last `designed` of them are the first round.
    table: the gain G of each probe in each direction. Near rows are near directions.
    shares: (directions,), the chance that a particle's path leaves in each direction.
    rows_per_width: the rows of the table that one beam width spans.
    """

    weights: np.ndarray
    designed: int
    table: GainTable
    shares: np.ndarray
    rows_per_width: float

    @staticmethod
    def new(
        problem: Problem, wide: bool, rounds: Sequence[int], constants: Constants
    ) -> "ProbeSet":
        codebook = problem.codebook
        if codebook is None or (not codebook.coherent and problem.prior_dbm is not None):
            return _from_training_sweeps(problem)
        fine = codebook.array.planar and codebook.array.elements <= _MOST_ELEMENTS_FOR_FINE_GRID
        grid = codebook.direction_grid(1.0 if fine else 0.5)
        measured = [problem.probing_codebook] if problem.probing_codebook else []
        table = GainTable.of(codebook, grid, *measured)
        envelope = _envelope(table)
        shares = direction_shares(codebook, envelope)
        # A wide beam finds a path, but in the gaps of a sparse codebook that settles no data beam.
        dense = shares @ (table.coverage > envelope.coverage / 4) > _LEAST_SERVED_SHARE
        weights, designed = np.zeros((0, codebook.array.elements), complex), 0
        if wide and dense and problem.own_beams_allowed:
            # Boxes of two widths help to fill a round, and only slow down the choice of one probe.
            weights = boxes(codebook.array, 2 if max(rounds) > 1 else 4)
            if (values := len(grid) * (codebook.beams + len(weights))) > MAX_TABLE_VALUES:
                raise BeamcliError(
                    f"pr-probe's table of directions by probes would hold {values:,} values, past "
                    f"the limit of {MAX_TABLE_VALUES:,}. Give pr-probe:wide=false to read only "
                    "the data beams, or use fewer antennas."
                )
            if _FEWEST_DESIGNED <= rounds[0] < codebook.beams and not problem.set_b:
                designed, later = min(rounds[0], _MOST_DESIGNED), sum(rounds[1:2])
                noise = constants.design_noise if later else constants.single_round_noise
                opening = designed_beams(problem, table, shares, designed, later, noise)
                weights = np.vstack([weights, opening])
            loaded = quantised_weights(weights, problem.phase_bits)
            table = GainTable.of(codebook, grid, *measured, loaded)
        rows_per_width = table.columns * np.median(codebook.widths[:, 0]) / 2
        return ProbeSet(weights, designed, table, shares, rows_per_width)

    def packed_gains(self, separation: np.ndarray, spread_widths: float) -> np.ndarray:
        """Return each gain G and its mean S over nearby directions, as uint32 (directions, probes).

        That mean has the weights exp(-distance between best beams / `spread_widths`). Each number
        keeps the upper half of its float32, which is good to 0.02 dB, so one look-up finds both.
        """
        gains, best_beams = self.table.gains, self.table.best_beams
        beams, groups, sizes = np.unique(best_beams, return_inverse=True, return_counts=True)
        sums = np.add.reduceat(gains[np.argsort(groups)], np.cumsum(sizes) - sizes)
        nearness = np.exp(-separation[np.ix_(beams, beams)] / spread_widths)
        means = (nearness / nearness.sum(axis=1, keepdims=True) / sizes) @ sums
        upper, lower = (
            (values.astype(np.float32).view(np.uint32) + 0x8000) >> 16 for values in (gains, means)
        )
        return upper << 16 | lower[groups]


@kernel
def gain_in(word: np.uint32) -> np.float32:
    """G, from an entry of `ProbeSet.packed_gains`."""
    return np.uint32(word & 0xFFFF0000).view(np.float32)


@kernel
def spread_in(word: np.uint32) -> np.float32:
    """S, from an entry of `ProbeSet.packed_gains`."""
    return np.uint32(word << 16).view(np.float32)


def _envelope(table: GainTable) -> GainTable:
    """A table whose one beam has the highest gain that any data beam has near each direction.

    The prior favours the directions that the beams serve. With this table it keeps to the sector
    that they span, but does not favour their peaks over the gaps of a sparse codebook.
    """
    reach = len(table.gains) // table.data_beams
    padded = np.pad(table.coverage, reach, mode="edge")
    envelope = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1).max(axis=1)
    return GainTable(table.directions, envelope[:, None], 1)


def boxes(array: AntennaArray, smallest_widths: int) -> np.ndarray:
    """Return weights (probes, antennas) of beams that span 1/2, 1/4, ... of all directions.

    Beams of one size overlap by half. The halving stops at `smallest_widths` beam widths or less.
    """
    shape, weights = np.array(array.shape), [np.zeros((0, array.elements), complex)]
    span = shape.astype(float)
    while span.prod() > smallest_widths:
        span[span.argmax()] /= 2
        steps = np.where(span < shape, np.maximum(span / 2, 1), shape)
        places = np.meshgrid(*map(np.arange, shape / steps))
        centres = np.reshape(places, (2, -1)).T * steps / shape / array.spacing_wavelengths
        weights.append(box_beams(array, centres, np.tile(span, (len(centres), 1))))
    return np.concatenate(weights)


def _from_training_sweeps(problem: Problem) -> ProbeSet:
    """Build a `ProbeSet` from the training set, for a codebook whose weights are unknown.

    Each sweep stands for one direction, and the sweeps are sorted by their best beam. Most of a
    sweep's noise floor is subtracted, because the link being probed has a floor of its own.
    """
    assert problem.prior_dbm is not None
    random, beams = np.random.default_rng(0), problem.arms
    if problem.prior_probes_dbm is not None:
        # Probing beams lie in no order, so these sweeps cannot be rolled.
        sweeps_dbm = np.hstack([problem.prior_dbm, problem.prior_probes_dbm])
        gains_db = resampled_sweeps_db(sweeps_dbm, _SWEEPS, random, varied_share=0)
    else:
        gains_db = resampled_sweeps_db(problem.prior_dbm, _SWEEPS, random)
    gains = 10 ** (gains_db / 10)
    gains -= _FLOOR_SHARE * gains.min(axis=1, keepdims=True)
    gains = gains[np.argsort(gains[:, :beams].argmax(axis=1), kind="stable")]
    gains /= gains[:, :beams].max(axis=1, keepdims=True)
    return ProbeSet(
        weights=np.zeros((0, 0), complex),
        designed=0,
        table=GainTable(np.zeros((_SWEEPS, 2)), gains, beams),
        shares=np.full(_SWEEPS, 1 / _SWEEPS),
        rows_per_width=_SWEEPS * np.mean(problem.separation <= 0.5),
    )
