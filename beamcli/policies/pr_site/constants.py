"""The tuned constants of pr-site."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Chosen on the tuning links and DeepSense scenario 1, at 10 and 50 steps."""

    # The settings of the pr-bayes that serves each user.
    residual_db: float = 2.0
    patience: float = 0.15

    # A user is remembered by this many outcomes, each blurred in its beam and its level.
    draws: int = 8
    blur_widths: float = 0.15
    blur_db: float = 2.0
    # The station's sums, and the experts' records, fade by these factors with each user.
    station_kept: float = 0.999
    record_kept: float = 0.998
    # The level that a new station expects.
    first_level_dbm: float = -60.0
    first_deviation_db: float = 40.0

    # With e the position error, a neighbour d away weighs (1 + d^2 / (reach^2 + 3 e^2))^-fading.
    neighbours: int = 24
    reach_m: float = 4.0
    fading: float = 1.7
    # A position that is this far off is worth half of an exact one.
    useless_error_m: float = 50.0
    # This share of a neighbour who was in line of sight is left to geometry, which knows better.
    left_to_geometry: float = 0.6
    # The station's own figures count as this many neighbours.
    station_neighbours: float = 0.4

    # The prior weights of the last three experts. The station's is halved until it has so many
    # users. Any beam gains from the neighbours' weight, and while the station is young.
    station_weight: float = 0.1
    station_half_users: float = 10.0
    any_beam_weight: float = 0.07
    any_beam_per_neighbour: float = 0.05
    youth_weight: float = 2.0
    youth_users: float = 5.0
    anything_weight: float = 0.02
    # How far the last two experts widen the levels of the neighbours, and of the station.
    any_beam_deviation_db: float = 4.0
    anything_deviation_db: float = 15.0
    # An expert's record starts as that of so many users for whom its weight was right.
    record_users: float = 4.0

    # The CUSUM test, in nats: the drift, the most that one user adds, and the alarm.
    cusum_drift: float = 0.7
    cusum_most_excess: float = 4.0
    cusum_alarm: float = 20.0
    # The usual negative log likelihood is a running mean over this many users.
    cusum_users: int = 200

    # In line of sight a level is free space within this deviation, and more while votes are few.
    free_space_deviation_db: float = 2.2
    first_free_space_variance: float = 200.0
    # The variance of one user's vote for the level at one metre.
    vote_variance: float = 6.0
    # A user out of sight has any best beam, and any level in a range this wide.
    hidden_range_db: float = 40.0
    # The deviation between a sightline and its best beam.
    aim_deviation_widths: float = 0.3
    # The log odds by which another yaw must beat the one that the station was told.
    told_yaw_log_odds: float = 10.0

    # Exploration is forced at this step, when a user has its level, in episodes at least this long.
    forced_step: int = 3
    forced_least_steps: int = 7
    # It spares users within this of free space, and half of the others until so many were served.
    near_free_space_db: float = 6.0
    forced_half_users: float = 1000.0
    # A beam that beats the best in so many readings is then tried by so many neighbours.
    confirming_readings: int = 3
    follow_ups: int = 3

    # A neighbour's readings are pooled with the weight (1 + d^2 / (reach^2 + 3 e^2))^-2.
    pool_reach_m: float = 0.8
    # Pooled readings err together, so each gets this variance more. Vaguer ones are left out.
    pool_added_variance: float = 2.0
    pool_most_variance: float = 60.0
    # Once the pooled neighbours weigh this much, any beam outweighs their outcomes so many times.
    pool_full_weight: float = 0.5
    pool_any_beam_weight: float = 4.0
    # Pooling fades out between these discrepancies, in dB^2. A new station starts at the second.
    trusted_discrepancy: float = 5.0
    useless_discrepancy: float = 11.0
    # That start counts as so many readings, and the estimate spans about so many of the latest.
    first_discrepancy_readings: float = 10.0
    discrepancy_readings: float = 2000.0


TUNED = Constants()
