"""The tuned constants of pr-bayes. Those of its channels are in `inference.channel_prior`."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Fitted on the tuning data, with `scripts/fit_constants.py pr-bayes`."""

    # The default table holds this many hypotheses per antenna, and more for long episodes.
    hypotheses_per_antenna: float = 190.0
    # This share of the hypotheses has a noise floor, at a depth that is uniform in dB.
    floored_share: float = 0.15
    # In the other hypotheses, no null lies more than this far under the median gain.
    nulls_under_median_db: float = 30.0
    # With `prior=`, at most this share of the hypotheses are links of the training set.
    most_training_share: float = 0.7

    # The correlation length of the residual, in beam widths.
    correlation_widths: float = 0.6
    # No reading counts as more exact than this, since no hypothesis is exact.
    least_noise_db: float = 1.0
    # After a weak first reading, the best beam's RSRP has a prior mean this far over that reading,
    # and this standard deviation.
    level_over_first_db: float = 18.0
    level_deviation_db: float = 12.0

    # A table of H hypotheses is cut into this many times sqrt(H) strata.
    strata_factor: float = 2.3
    # A stratum is left out of the sample if its weight times the horizon is under this.
    least_steps_at_stake: float = 0.34
    # Exploration looks ahead by at most this many steps, plus the number of steps so far.
    longest_plan_steps: float = 2000.0


FITTED = Constants()
