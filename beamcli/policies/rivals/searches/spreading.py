"""Evenly spread subsets of any codebook.

`separation` is always the distance between beams in beam widths, (beams, beams).
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.kernels.state import constant

SpacingSetting = Annotated[float, Gt(0), "The distance between coarse beams, in beam widths."]
ReachSetting = Annotated[
    float, Ge(0), "The fine beams lie within this many beam widths of the strongest coarse beam."
]
FineSpacingSetting = Annotated[float, Gt(0), "The distance between fine beams, in beam widths."]

# A beam is not covered if it lies this share of the spacing from every coarse beam.
_HOLE_SHARE = 0.7
# A spacing grows by this factor until its beams are few enough.
_WIDENING = 1.05
_ROUNDING = 1e-5


class Spread(NamedTuple):
    """Coarse beams that cover a codebook, and the fine beams around each of them.

    The fine beams of coarse beam b are `fine[starts[b]:starts[b + 1]]`.
    """

    coarse: np.ndarray
    fine: np.ndarray
    starts: np.ndarray

    @staticmethod
    def new(
        separation: np.ndarray, spacing: float, reach: float, fine_spacing: float, most: float
    ) -> "Spread":
        """Choose coarse beams `spacing` apart, and fine beams within `reach` of each of them.

        If there would be more than `most` coarse beams, both spacings and the reach grow by one
        factor.
        """
        coarse, widening = _coarse_beams(separation, spacing, most)
        fine = {
            beam: _beams_around(beam, separation, widening * reach, widening * fine_spacing)
            for beam in coarse
        }
        return _joined(len(separation), fine)

    @staticmethod
    def of_counts(
        separation: np.ndarray,
        given: list[int],
        most_coarse: int,
        most_fine: int,
        reach: float,
        least_spacing: float,
    ) -> "Spread":
        """Choose up to `most_coarse` coarse beams, and up to `most_fine` fine beams around each.

        If `given` is not empty, it holds the coarse beams. The fine beams of a coarse beam extend
        over all the beams to which it is the nearest coarse beam. Three fine beams are always
        allowed.
        """
        coarse = given or _farthest_first(separation, least_spacing, most_coarse)
        nearest, fine = separation[coarse].min(axis=0), {}
        for beam in coarse:
            own_reach = max(reach, nearest[separation[beam] == nearest].max())
            spacing = least_spacing
            fine[beam] = _beams_around(beam, separation, own_reach, spacing)
            while len(fine[beam]) > max(most_fine, 3):
                spacing *= _WIDENING
                fine[beam] = _beams_around(beam, separation, own_reach, spacing)
        return _joined(len(separation), fine)

    def beams(self) -> int:
        """The number of beams in the whole codebook."""
        return len(self.starts) - 1

    def around(self, coarse_beam: int) -> np.ndarray:
        return self.fine[self.starts[coarse_beam] : self.starts[coarse_beam + 1]]


def _joined(beams: int, fine: dict[int, np.ndarray]) -> Spread:
    """Build a `Spread` from a mapping of each coarse beam to its fine beams."""
    counts = np.zeros(beams + 1)
    counts[np.array(list(fine)) + 1] = [len(around) for around in fine.values()]
    in_order = np.concatenate([fine[beam] for beam in sorted(fine)])
    tables = np.array(list(fine)), in_order, counts.cumsum()
    return Spread(*(constant(table, np.int64) for table in tables))


def _farthest_first(separation: np.ndarray, least_spacing: float, most: int) -> list[int]:
    """Up to `most` beams, each as far as possible from the earlier ones (Gonzalez 1985).

    A longer list only adds to a shorter one, so more probes never leave a direction less covered.
    """
    kept = [len(separation) // 2]
    nearest = separation[kept[0]]
    while len(kept) < most and nearest.max() >= least_spacing:
        kept.append(int(nearest.round(4).argmax()))
        nearest = np.minimum(nearest, separation[kept[-1]])
    return kept


def _coarse_beams(separation: np.ndarray, spacing: float, most: float) -> tuple[list[int], float]:
    """At most `most` beams in ascending order, and the factor by which `spacing` had to grow."""
    # Growing the set from the most central beam keeps it symmetric.
    from_centre = np.argsort(separation[len(separation) // 2].round(4), kind="stable")
    # A beam may be nearer by half the gap to its neighbour, so that spacings round to whole beams.
    slack = np.array([row[row > _ROUNDING].min(initial=2 * spacing) for row in separation]) / 2
    widening = 1.0
    while True:
        wanted = widening * spacing
        kept = _thinned(from_centre, separation, wanted - slack.clip(max=wanted / 4), [])
        # At a linear array's endfire, the gap can be twice the spacing, so such gaps are filled.
        kept = _thinned(from_centre, separation, np.full(len(slack), _HOLE_SHARE * wanted), kept)
        if len(kept) <= max(most, 1):
            return sorted(kept), widening
        widening *= _WIDENING


def _beams_around(beam: int, separation: np.ndarray, reach: float, spacing: float) -> np.ndarray:
    """`beam` and others within `reach` of it, at least `spacing` apart, in ascending order."""
    near = np.flatnonzero(separation[beam] <= reach + _ROUNDING)
    near = near[np.argsort(separation[beam, near].round(4), kind="stable")]
    return np.sort(_thinned(near, separation, np.full(len(separation), spacing), [beam]))


def _thinned(
    beams: np.ndarray, separation: np.ndarray, spacings: np.ndarray, kept: list[int]
) -> list[int]:
    """Return `kept` plus each of `beams` that is at least `spacings[beam]` from all kept so far."""
    kept, nearest = list(kept), separation[kept].min(axis=0, initial=np.inf)
    for beam in beams:
        if nearest[beam] >= spacings[beam] - _ROUNDING:
            kept.append(beam)
            nearest = np.minimum(nearest, separation[beam])
    return kept
