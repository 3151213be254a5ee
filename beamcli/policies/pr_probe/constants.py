"""The tuned constants of pr-probe. The prior over directions is in `inference.channel_prior`."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Chosen on the tuning data. docs/reference/pr-probe.md gives the sensitivity of each."""

    # The main path's power has a flat prior from this far above the receiver's noise. Below that,
    # the prior falls by a factor of e for each `snr_scale_db`.
    usual_snr_db: float = 44.0
    snr_scale_db: float = 7.0
    # The second path is weaker than the main path by up to this much, uniformly in dB.
    second_loss_db: float = 36.0
    # The diffuse power is this much weaker than the main path on average. Ray tracing on an ideal
    # array gives about 40 dB, and phase errors of 40 degrees give 19 dB.
    diffuse_loss_db: float = 42.0
    # For measured patterns without phases, the diffuse power is the receiver's floor instead.
    floor_loss_db: float = 7.5
    # The power that is spread around a path is this much weaker than the path on average.
    spread_loss_db: float = 19.0
    # The standard deviation of the diffuse or floor loss, and of the spread loss given that one.
    loss_deviation_db: float = 13.0
    # An array's errors cause both diffuse and spread power. The mean spread therefore rises by this
    # many dB for each dB of diffuse power.
    spread_slope: float = 0.7
    # The spread power falls by a factor of e over this many beam widths.
    spread_widths: float = 1.1
    # Every beam's gain is off by this standard deviation, however often the beam is read.
    misfit_db: float = 0.55
    # A report may be lost, so an undetected reading costs a particle at most this many nats.
    undetected_cost: float = 10.0

    # This share of the Metropolis steps draws a path anew.
    birth_share: float = 0.2
    # This share of the other steps moves the second path, and the rest move the main path.
    second_share: float = 0.15
    # The standard deviation of such a move is at most this many beam widths.
    longest_jump_widths: float = 16.0
    # Each step also changes the powers, with this standard deviation.
    step_db: float = 2.5
    # After a reading, the filter takes `moves` * (surprise in nats + this) Metropolis steps.
    least_surprise: float = 0.3
    # The number of Metropolis steps is multiplied by `extra_effort` once for each of three
    # conditions that holds: there are no wide beams, probes come in rounds, there is one round.
    extra_effort: float = 2.0
    # Before the policy stops early, the filter takes this many further steps.
    stopping_steps: float = 64.0

    # A probe tells two particles apart if the squared difference of their amplitudes is well over
    # this many variances of a reading.
    margin: float = 3.8
    # The margin if there are several rounds. It is larger, so that the probes back each other up.
    round_margin: float = 10.0
    # Outside rounds, that variance includes this share of the spread power in the best beam.
    spread_noise_share: float = 0.25
    # A finite set of particles is overconfident, so its odds of a miss are multiplied by this.
    miss_factor: float = 4.0

    # The first round is designed for noise of this power, relative to a wide beam's mean gain.
    design_noise: float = 0.9
    # That noise power if the first round is the only one, and must tell all data beams apart.
    single_round_noise: float = 0.3


FITTED = Constants()
