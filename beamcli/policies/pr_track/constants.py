"""The constants of pr-track, which serve both tracking and predicting.

`scripts/fit_constants.py` fits them on the tuning data. Rates are per second, so they
hold for any time between readings.
"""

from typing import NamedTuple


class Constants(NamedTuple):
    # The filter's cells per beam width, and its number of speeds in each direction of motion.
    # Bursts of n readings multiply both by sqrt(n).
    resolution: float = 3.65
    # The filter moves the path once in about this time.
    interval_s: float = 0.08
    # Towards a linear array's axis, cells shrink with sin^2 of the angle, down to this share.
    narrowest_cell_share: float = 0.5
    # The highest angular speed that the filter can follow.
    fastest_deg_per_s: float = 80.0

    # The prior rate at which the strongest path jumps to a new direction or level.
    jump_hz: float = 0.3
    # The time over which the filter forgets the jumps and the directions that it has seen.
    memory_s: float = 3.0
    # The standard deviation of the level's change in a jump, and of an offset of all beams.
    jump_deviation_db: float = 13.0
    # The share of jumps that lead to where the path has lately been.
    return_share: float = 0.5
    # The variance that the level gains between two jumps, in dB^2.
    level_variance: float = 8.0
    # Between two jumps, the path takes this many steps on average to each neighbouring speed, and
    # to each neighbouring cell in zenith and in the user's direction.
    wander: float = 1.3

    # The standard deviation of what the models cannot describe, at the peak of a beam.
    misfit_db: float = 1.3
    # With 16 elements, scattered power keeps a path's nulls within this much of its mean gain.
    scatter_db: float = 14.5
    # The usual difference in strength between two paths. It is the Gaussian process's prior
    # standard deviation, and docs/reference/pr-track.md lists its other uses.
    deviation_db: float = 6.0

    # The weight of the path's forecast doubles if the path surely crosses one of the filter's cells
    # in this time.
    crossing_s: float = 0.9
    # The path's forecast compresses losses that are larger than this.
    compression_db: float = 9.5


FITTED = Constants()
