"""pr-track's tuned constants, chosen on the tuning links and on DeepSense scenario 1.

Time is in periods: a step when tracking, and the time between bursts when predicting. Directions
are in cells of the filter's grid, which has 2.5 to 5 of them to a beam width.
"""

from typing import NamedTuple


class Motion(NamedTuple):
    """One way in which the path may behave. Each figure is per period.

    speed: the cells that it moves along the station's first axis.
    wander: the chance of moving one cell further, to each side.
    level_variance: added to the level's variance, in dB^2.
    jump: the chance that direction and level are drawn afresh, as in a blockage.
    change: the chance that the motion is drawn afresh.
    trust: the path's weight in the index, against the Gaussian process's 1.
    fading: the share of the way that the process goes back to its prior.
    """

    speed: float
    wander: float
    level_variance: float
    jump: float
    change: float
    trust: float
    fading: float


class Constants(NamedTuple):
    """The path's motions:
    calm: a path that stands still.
    restless: one that keeps jumping, which is where a single path is the wrong model.
    slow, fast: the first and last of `speeds` steady motions, each of which goes both ways. Their
        trust is high, since the process lags behind a moving peak.
    acceleration: the chance of changing to the next speed, up or down.

    The filter:
    interval: the periods between two predictions.
    cells_per_angle: on a line, the cells at broadside for each of `Codebook.direction_grid`.
    narrowest_cell: a cell's angle goes as sin^2 down to this share, so that a user on a straight
        road along the array crosses cells at a steady speed. At 1, all cells have one angle.
    samples: the directions behind a forecast; a multiple of 4.
    least_periods: the time, for jumps and the level, between two readings of one burst.
    misfit_db: the deviation of what neither model describes.
    null_db: the depth to which other paths fill a path's nulls, on a line of 16 elements.
    floor_depth_db: a noise floor further than this under the level is left out, which saves time.
    other_path_density, main_lobe_db: the density per dB of a weaker path's reading, on a beam whose
        gain is under `main_lobe_db`.
    jump_variance: of the level's change in a jump, in dB^2.
    return_share, occupancy_rate: the share of jumps that go where the path has lately been, and the
        rate at which that memory is renewed.

    The Gaussian process:
    deviation_db, length_widths, level_deviation_db: its prior covariance.
    depth_db: its prior mean is this far under the path's level.
    faint_drop_db, faint_span_db: a reading that is thermal noise alone counts as this much lower.
        The chance of that weighs the likelihood's step, over this span, against its bump.

    The index:
    dither_scale: multiplies the setting, for readings that cost no regret.
    forecast_depth_db: the path's forecast counts no beam as further than this under the best.
    penalty_db, penalty_widths: the height and the deviation of a burst's local penalty.
    """

    calm: Motion
    restless: Motion
    slow: Motion
    fast: Motion
    speeds: int
    acceleration: float
    interval: float
    cells_per_angle: float
    narrowest_cell: float
    samples: int
    least_periods: float
    misfit_db: float
    null_db: float
    floor_depth_db: float
    other_path_density: float
    main_lobe_db: float
    jump_variance: float
    return_share: float
    occupancy_rate: float
    deviation_db: float
    length_widths: float
    level_deviation_db: float
    depth_db: float
    faint_drop_db: float
    faint_span_db: float
    dither_scale: float
    penalty_db: float
    penalty_widths: float
    forecast_depth_db: float


TRACKING = Constants(
    calm=Motion(0.0, 0.008, 0.005, 0.007, 0.0007, 0.28, 0.004),
    restless=Motion(0.0, 0.03, 0.5, 0.065, 0.006, 0.95, 0.014),
    slow=Motion(0.09, 0.02, 0.05, 0.006, 0.0013, 1.9, 0.01),
    fast=Motion(0.3, 0.02, 0.5, 0.025, 0.003, 1.25, 0.015),
    speeds=2,
    acceleration=0.0,
    interval=3.0,
    cells_per_angle=0.25,
    narrowest_cell=1.0,
    samples=8,
    least_periods=0.02,
    misfit_db=0.5,
    null_db=-29.0,
    floor_depth_db=16.0,
    other_path_density=0.0014,
    main_lobe_db=-3.5,
    jump_variance=450.0,
    return_share=0.9,
    occupancy_rate=0.003,
    deviation_db=5.9,
    length_widths=1.0,
    level_deviation_db=9.5,
    depth_db=6.5,
    faint_drop_db=16.0,
    faint_span_db=10.0,
    dither_scale=0.85,
    penalty_db=10.0,
    penalty_widths=0.35,
    forecast_depth_db=60.0,
)
PREDICTING = TRACKING._replace(
    calm=Motion(0.0, 0.01, 0.15, 0.015, 0.01, 0.6, 0.08),
    restless=Motion(0.0, 0.2, 8.0, 0.25, 0.004, 0.7, 0.1),
    slow=Motion(0.22, 0.012, 0.65, 0.005, 0.001, 5.0, 0.06),
    fast=Motion(9.4, 0.012, 0.65, 0.005, 0.001, 85.0, 0.06),
    speeds=12,
    acceleration=0.08,
    interval=1.0,
    cells_per_angle=0.625,
    narrowest_cell=0.5,
    samples=24,
    least_periods=0.015,
    misfit_db=1.3,
    floor_depth_db=60.0,
    other_path_density=0.003,
    occupancy_rate=0.1,
    deviation_db=8.0,
    dither_scale=10.0,
    penalty_db=16.0,
    penalty_widths=0.17,
    forecast_depth_db=11.0,
)
