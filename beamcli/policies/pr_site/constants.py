"""The tuned constants of pr-site."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Fitted on the tuning data, with `scripts/fit_constants.py pr-site`."""

    # The settings of the pr-bayes that serves each user.
    residual_db: float = 2.1
    patience: float = 0.19

    # For each user, the station keeps this many draws of its outcome (best beam and level).
    draws: float = 8.0
    # The deviations by which a predicted best beam, and its level, may be off.
    blur_widths: float = 0.13
    blur_db: float = 1.8
    # This share of each remembered outcome is spread over all beams.
    any_beam_share: float = 0.16

    # The number of past users who inform a new one, and the distance at which a weight is 1 / 4.
    neighbours: float = 24.0
    reach_m: float = 4.4
    # The weights of line of sight and of all past users together. A neighbour at 0 m has 1.
    sight_weight: float = 0.2
    station_weight: float = 0.25

    # What the station learns fades over about this many users.
    remembered_users: float = 700.0
    # The starting value of each estimate counts as this many users.
    starting_users: float = 7.0
    # The level that a new station expects of its first user, and the deviation of that level.
    first_level_dbm: float = -60.0
    first_deviation_db: float = 40.0
    # The evidence, in nats, at which the station concludes that its site or its yaw has changed.
    change_log_odds: float = 20.0

    # The distance at which a neighbour's readings count 1 / 4 when they are pooled.
    pool_reach_m: float = 0.95
    # A pooled reading with a larger variance than this, in dB^2, is not worth its time.
    pool_most_variance: float = 60.0
    # Pooling stops when near users' RSRP differ by this variance, in dB^2.
    useless_discrepancy: float = 13.0


FITTED = Constants()
