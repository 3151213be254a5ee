"""The constants of pr-track, which serve both tracking and predicting.

`scripts/fit_constants.py` fits them on the tuning data. Rates are per second, so they
hold for any time between readings.
"""

from typing import NamedTuple


class Constants(NamedTuple):
    # The filter's cells per beam width, and its number of speeds in each direction of motion.
    # Bursts of n readings multiply both by sqrt(n).
    resolution: float = 4.0
    # The filter moves the path, and allows it one jump, once in about this time.
    interval_s: float = 0.08
    # Towards a linear array's axis, cells shrink with sin^2 of the angle, down to this share.
    narrowest_cell_share: float = 0.5
    # The highest angular speed that the filter can follow.
    fastest_deg_per_s: float = 130.0
    # The rate at which the speed changes to each of its two neighbours in the filter's list.
    acceleration_hz: float = 0.65
    # The prior rate of jumps.
    jump_hz: float = 0.25
    # The weight of the jump rate that was seen lately, against that prior rate.
    seen_share: float = 0.8
    # The time constant of the running means: of the jump rate, the level, direction and misfit.
    memory_s: float = 4.0
    # The deviation of the level after a jump.
    jump_deviation_db: float = 14.0
    # The share of jumps that lead to where the path has lately been.
    return_share: float = 0.8
    # The variance that the level gains between two jumps, in dB^2.
    level_variance: float = 30.0
    # Between two jumps, the path moves this many times on average to each neighbouring cell in
    # zenith and in the user's direction.
    wander: float = 1.7
    # The deviation of what the models cannot describe, at the peak of a beam.
    misfit_db: float = 1.4
    # The first guess at the path's misfit, for each dB that a beam lies under the peak.
    misfit_slope: float = 0.17
    # With 16 elements, scattered power keeps a path's nulls within this much of its mean gain.
    scatter_db: float = 13.0
    # The variance that the noise floor gains in a second, in dB^2.
    floor_drift: float = 0.1

    # The Gaussian process's prior deviations: of each beam's own RSRP, and of a common offset.
    deviation_db: float = 6.0
    common_deviation_db: float = 9.5
    # A beam that nothing is known of is expected this far under the path's level.
    depth_db: float = 8.0
    # The rate at which the process fades to its prior, if the path jumps at the prior rate.
    fade_hz: float = 0.33

    # The weight of the path filter's forecast in the index, per dB^2 of a reading's noise, if the
    # path does not move. The Gaussian process has the weight 1.
    trust_per_variance: float = 0.031
    # That weight grows by this much times `PathFilter.steadiness`.
    moving_trust: float = 50.0
    # Slower motion than this hardly counts as motion.
    still_deg_per_s: float = 20.0
    # The path's forecast compresses losses that are larger than this.
    compression_db: float = 11.0
    # In a burst, each chosen beam lowers the index of the beams within about this distance.
    penalty_widths: float = 0.33


FITTED = Constants()
