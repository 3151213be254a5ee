"""The tuned constants of pr-site."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Fitted on the tuning data, with `scripts/fit_constants.py pr-site`."""

    # For each user, the station keeps this many draws of its outcome (best beam and level).
    draws: float = 8.0
    # The standard deviation by which a predicted best beam may be off, in beam widths.
    blur_widths: float = 0.13
    # The standard deviation by which a predicted RSRP may be off. It is also pr-bayes's residual.
    blur_db: float = 2.1

    # The number of past users who inform a new one, and the distance at which a weight is 1 / 4.
    neighbours: float = 24.0
    reach_m: float = 4.4
    # The weight of line of sight, and that of all past users together. A neighbour at 0 m has 1.
    general_weight: float = 0.22

    # The starting value of each estimate counts as this many users.
    starting_users: float = 7.0
    # The level that a new station expects of its first user, and its standard deviation.
    first_level_dbm: float = -60.0
    first_deviation_db: float = 40.0
    # The evidence, in nats, at which the station concludes that its site or its yaw has changed.
    change_log_odds: float = 15.0

    # The distance at which a neighbour's readings count 1 / 4 when they are pooled.
    pool_reach_m: float = 0.95
    # A pooled reading with a larger variance than this, in dB^2, is skipped to save time.
    pool_most_variance: float = 60.0


FITTED = Constants()
