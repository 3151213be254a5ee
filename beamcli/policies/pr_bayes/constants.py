"""The tuned constants of pr-bayes. Those of its channels are in `inference.channel_prior`."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Chosen on the tuning links and DeepSense scenario 1, at 50 and 200 steps."""

    # The table's default size grows with the antennas, between these bounds.
    hypotheses_per_antenna: int = 256
    fewest_hypotheses: int = 4096
    most_hypotheses: int = 16_384
    # This share of the hypotheses stands only a few dB over a receiver's floor, uniformly in dB.
    floored_share: float = 0.1
    least_floor_depth_db: float = 3.0
    most_floor_depth_db: float = 35.0
    # The others' nulls are filled up to this far under the median gain.
    nulls_under_median_db: float = 27.0
    # Some sweeps of a prior are stretched in dB by up to this factor.
    most_stretch: float = 2.0

    # The residual's correlation length, and the distance past which a beam's bump is cut off.
    correlation_widths: float = 0.8
    reach_widths: float = 1.8
    # No reading counts as more exact than this, since no hypothesis is.
    least_noise_db: float = 1.0
    # A bound reaches the residual only as a reading of at most this many times its own variance.
    most_bound_variances: float = 1.5
    # A beam expected this far over the threshold cannot go undetected: its report was lost.
    lost_margin_db: float = 30.0

    # The level is expected this far over the first reading or the floor. That counts only if the
    # reading is weak; after a clear one the level is as good as unknown beforehand.
    level_over_first_db: float = 18.0
    level_deviation_if_weak_db: float = 12.0
    level_deviation_if_clear_db: float = 300.0
    level_deviation_if_told_db: float = 1.0

    # The Student t's scale is this, plus a share of the least deviance of so many readings.
    least_scale: float = 18.0
    scale_per_deviance: float = 0.55
    scale_readings: int = 40
    # A stratum is left out if it would matter for fewer steps than this, within these shares.
    least_steps_at_stake: float = 0.3
    least_stratum_shares: tuple[float, float] = (1e-4, 1.6e-3)

    # A hypothesis's optimistic level lies this many deviations over its mean.
    level_deviations: float = 0.7
    # A reward this far under the floor can still be detected.
    detectable_under_floor_db: float = 2.0
    # However far off the horizon is, plan for this many steps and so many times those played.
    first_plan_steps: int = 1000
    plan_growth: int = 4
    # When readings cost no regret, a better beam counts as paying for this many steps.
    probing_steps: int = 1000


TUNED = Constants()
