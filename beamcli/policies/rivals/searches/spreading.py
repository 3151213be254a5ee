"""Evenly spread subsets of any codebook. `separation` is in beam widths, (beams, beams)."""

import numpy as np

# A beam this share of the spacing from every coarse beam lies in a hole.
_HOLE_SHARE = 0.7
_WIDENING = 1.05
_ROUNDING = 1e-5


def coarse_beams(separation: np.ndarray, spacing: float, most: float) -> tuple[np.ndarray, float]:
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


def beams_around(beam: int, separation: np.ndarray, reach: float, spacing: float) -> np.ndarray:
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
