"""Evenly spread subsets of any codebook. `separation` is in beam widths, (beams, beams)."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Interval

from beamcli.kernels.state import constant

SpacingSetting = Annotated[float, Gt(0), "Beam widths between coarse beams."]
ReachSetting = Annotated[float, Ge(0), "Beam widths searched around the winner."]
FineSpacingSetting = Annotated[float, Gt(0), "Beam widths between fine beams."]
BudgetSetting = Annotated[
    float, Interval(gt=0, le=1), "Most of the horizon that a coarse sweep may take."
]

# A beam this share of the spacing from every coarse beam lies in a hole.
_HOLE_SHARE = 0.7
_WIDENING = 1.05
_ROUNDING = 1e-5


class Spread(NamedTuple):
    """Coarse beams that cover a codebook, and the fine beams around each.

    Those of coarse beam b are `fine[starts[b]:starts[b + 1]]`.
    """

    coarse: np.ndarray
    fine: np.ndarray
    starts: np.ndarray

    @staticmethod
    def new(
        separation: np.ndarray, spacing: float, reach: float, fine_spacing: float, most: float
    ) -> "Spread":
        """Both spacings and the reach grow together until `most` coarse beams are enough."""
        coarse, widening = _coarse_beams(separation, spacing, most)
        fine = [
            _beams_around(beam, separation, widening * reach, widening * fine_spacing)
            for beam in coarse
        ]
        counts = np.zeros(len(separation) + 1)
        counts[coarse + 1] = [len(beams) for beams in fine]
        tables = coarse, np.concatenate(fine), counts.cumsum()
        return Spread(*(constant(table, np.int64) for table in tables))

    def beams(self) -> int:
        return len(self.starts) - 1

    def around(self, coarse_beam: int) -> np.ndarray:
        return self.fine[self.starts[coarse_beam] : self.starts[coarse_beam + 1]]


def _coarse_beams(separation: np.ndarray, spacing: float, most: float) -> tuple[np.ndarray, float]:
    """Beams about `spacing` apart, ascending, and the factor on it that keeps them to `most`."""
    # Growing the set from the most central beam keeps it symmetric.
    from_centre = np.argsort(separation[len(separation) // 2].round(4), kind="stable")
    # Half of the way to the next beam is forgiven, so that spacings round to the nearest beam.
    slack = np.array([row[row > _ROUNDING].min(initial=2 * spacing) for row in separation]) / 2
    widening = 1.0
    while True:
        wanted = widening * spacing
        kept = _thinned(from_centre, separation, wanted - slack.clip(max=wanted / 4), [])
        # Where the two halves of a line meet, at endfire, up to twice the spacing is left.
        kept = _thinned(from_centre, separation, np.full(len(slack), _HOLE_SHARE * wanted), kept)
        if len(kept) <= max(most, 1):
            return np.sort(kept), widening
        widening *= _WIDENING


def _beams_around(beam: int, separation: np.ndarray, reach: float, spacing: float) -> np.ndarray:
    """`beam`, and others within `reach` of it that lie at least `spacing` apart; ascending."""
    near = np.flatnonzero(separation[beam] <= reach + _ROUNDING)
    near = near[np.argsort(separation[beam, near].round(4), kind="stable")]
    return np.sort(_thinned(near, separation, np.full(len(separation), spacing), [beam]))


def _thinned(
    beams: np.ndarray, separation: np.ndarray, spacings: np.ndarray, kept: list[int]
) -> list[int]:
    """`kept`, and each of `beams` in turn that lies its own spacing from all those before it."""
    kept, nearest = list(kept), separation[kept].min(axis=0, initial=np.inf)
    for beam in beams:
        if nearest[beam] >= spacings[beam] - _ROUNDING:
            kept.append(beam)
            nearest = np.minimum(nearest, separation[beam])
    return kept
