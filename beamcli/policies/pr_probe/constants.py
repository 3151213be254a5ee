"""The tuned constants of pr-probe. Those of its directions are in `inference.channel_prior`."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Chosen on the tuning links, with and without array errors, on the tuning captures, and on
    sums of those captures' sweeps."""

    # The main path is expected this far over the receiver's floor. The second is uniform in dB
    # down to this depth under it.
    usual_snr_db: float = 39.0
    snr_deviation_db: float = 12.0
    second_depth_db: float = 28.0
    # The diffuse power over the main path's is Gaussian in dB, up to a bound. It is the policy's
    # distrust of the physics: ray tracing on an ideal array has -40, and 40 degrees of error -19.
    diffuse_db: float = -32.0
    diffuse_deviation_db: float = 12.0
    most_diffuse_db: float = -10.0
    # The power spread around the paths, over the diffuse power, and how far it reaches.
    spread_db: float = 14.0
    spread_deviation_db: float = 10.0
    spread_widths: float = 2.0
    # The share of all but the loudest path that fades a reading, and does not just add to it.
    fading: float = 1.0
    # Every beam's gain is off by this much, however often it is read.
    misfit_db: float = 1.0
    # A measured probing beam's is off by more: it is not steered, so it rests on every phase.
    measured_probe_misfit_db: float = 2.0
    # A report may be lost, so a reading that was not detected costs a particle at most this.
    most_log_undetected: float = 7.0

    # Before any reading, the main path is taken to lie this far over the thermal noise.
    first_snr_db: float = 27.0
    # The first reading scatters the particles' levels over this range.
    first_range_db: float = 12.0
    # The shares of the Metropolis steps, in the order of `particle_filter.proposal_steps`.
    nudges: float = 0.22
    leaps: float = 0.45
    births: float = 0.15
    rescalings: float = 0.11
    misfit_steps: float = 0.07
    # The share of nudges and leaps that move the second path.
    second_share: float = 0.1
    # The deviations of those steps in power.
    leap_db: float = 2.0
    birth_db: float = 14.0
    misfit_step_db: float = 6.0
    # A reading that this share of the particles survives takes `moves` steps. A greater surprise
    # takes more, up to this factor, and a long history fewer, as each costs more.
    usual_survival: float = 0.5
    most_effort: float = 3.0
    first_effort: float = 2.5
    second_look_effort: float = 32.0
    taper: float = 0.4
    # Unlike boxes, narrow and coded beams leave many separate directions possible, and need more.
    narrow_effort: float = 2.0
    coded_effort: float = 5.0

    # A pair of particles with different best beams has this weight if either beam would do.
    near_tie_weight: float = 0.08
    # Two predictions count as apart only at this many variances. That variance holds this share
    # of the diffuse power, and at least this share of the predicted power.
    margin: float = 4.0
    diffuse_noise: float = 0.5
    least_relative: float = 0.03
    # After the first reading, a measured probing beam is credited with this share of the conflict
    # that it would settle: near paths disturb it more than the model knows.
    measured_probe_worth: float = 0.7
    # A prediction holds this share of the spread power.
    spread_lift: float = 0.5
    # This share of the model's error is taken to be peculiar to the beam that was read.
    own_error: float = 0.3
    # A prediction moves this far towards half of the bound that the beam once fell under.
    undetected_pull: float = 0.45
    # A beam counts as within 1 dB by a ramp, about this many dB wide.
    ramp_db: float = 1.2
    # Particles that are nearly sure miss what no particle holds. So a chance c is reported as
    # c - excess_misses (1 - c) c^exponent, with which 0.95 means 95% on the worst tuning set.
    excess_misses: float = 3.5
    excess_exponent: float = 16.0


TUNED = Constants()
# For patterns or sweeps without phases, chosen on DeepSense scenario 1. There paths mostly add in
# power, and the diffuse power stands for the receiver's floor. The kernels take most of the
# other constants straight from TUNED.
TUNED_WITHOUT_PHASES = TUNED._replace(
    second_depth_db=42.0,
    diffuse_db=-6.5,
    diffuse_deviation_db=10.0,
    most_diffuse_db=0.0,
    spread_db=-16.0,
    fading=0.04,
    misfit_db=0.4,
    own_error=0.1,
    ramp_db=1.6,
)
