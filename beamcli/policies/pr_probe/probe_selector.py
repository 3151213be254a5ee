"""A sample of the posterior, which says how good each data beam is and which probe to read next."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import argmax, total
from beamcli.policies.pr_probe.channel_prior import DIFFUSE, PEAK
from beamcli.policies.pr_probe.particle_filter import ParticleFilter

SAMPLE_SIZE = 128

# 1 dB as a ratio of amplitudes.
_NEAR = np.float32(10 ** (-1 / 20))
_PAIRS, _MOST_PAIRS, _OFFSETS = 768, 6144, 8192
_SAMPLED_PAIRS = 192
# Two best beams that differ, but not by 1 dB, still make this much of a dispute.
_NEAR_TIE_WEIGHT = 0.1
# Amplitudes count as apart only at several deviations, and never within some 2 dB.
_MARGIN, _LEAST_RELATIVE = 3.5, 0.025


class ProbeSelector(NamedTuple):
    """Two particles are in dispute if neither's best beam is within 1 dB for the other. The next
    probe is the one that leaves the least dispute: on which the disputing pairs predict the most
    different readings, given the noise. Within a burst, what earlier probes discount_pairs
    counts no more.

    amplitudes: (particles, probes), what each predicts, lifted by the noise as a reading is.
    noises: (particles,), the variance within which it cannot tell two amplitudes apart.
    best_beams: (particles,), each one's best data beam.
    pairs: (many, 2), random pairs of particles; `pair_weights` weighs a stretch of them.
    """

    pairs: np.ndarray
    amplitudes: np.ndarray
    noises: np.ndarray
    best_beams: np.ndarray
    pair_weights: np.ndarray
    utilities: np.ndarray
    relative: np.float32

    @staticmethod
    def new(posterior: ParticleFilter, burst: int, random: np.random.Generator) -> "ProbeSelector":
        pairs, probes = min(_PAIRS * burst, _MOST_PAIRS), posterior.gains.shape[1]
        return ProbeSelector(
            constant(random.integers(SAMPLE_SIZE, size=(_OFFSETS + pairs, 2)), np.uint32),
            aligned(np.zeros((SAMPLE_SIZE, probes))),
            aligned(np.zeros(SAMPLE_SIZE)),
            np.zeros(SAMPLE_SIZE, np.uint32),
            aligned(np.zeros(pairs)),
            aligned(np.zeros(probes)),
            np.float32(_MARGIN * (posterior.history.relative + _LEAST_RELATIVE)),
        )

    def predict_sample(self, posterior: ParticleFilter, panel: int, counts: np.ndarray) -> None:
        """Seat one of the posterior's panels of particles. Each adds 1 to the beams within
        its 1 dB."""
        channels, thermal = posterior.channels, posterior.history.state.thermal
        for particle in range(SAMPLE_SIZE):
            each, amplitudes = (
                particle * (channels.shape[1] // SAMPLE_SIZE) + panel,
                self.amplitudes[particle],
            )
            lift = np.float32(0.5) * (thermal + channels[DIFFUSE, each] * channels[PEAK, each])
            self.noises[particle] = _MARGIN * lift
            posterior.predict(each, lift, amplitudes)
            best_beam = argmax(amplitudes[: len(counts)])
            self.best_beams[particle] = best_beam
            # The near falls from 1 at 0.5 dB under the best to 0 at 1.5 dB: the model is rough.
            bar = np.sqrt(_NEAR * _NEAR * (amplitudes[best_beam] ** 2 - lift) + lift)
            slope = np.float32(1 / max(amplitudes[best_beam] - bar, 1e-20))
            hint = np.float32(1e-3) / amplitudes[best_beam]
            for beam in range(len(counts)):
                near = np.float32(0.5) + slope * (amplitudes[beam] - bar)
                # The hint ranks the beams that no particle would take.
                counts[beam] += min(max(near, hint * amplitudes[beam]), np.float32(1))

    def weigh_pairs(self, offset: int) -> None:
        amplitudes, pairs = self.amplitudes, self.pairs[offset % _OFFSETS :]
        for pair in range(len(self.pair_weights)):
            one, other = pairs[pair, 0], pairs[pair, 1]
            mine, yours = self.best_beams[one], self.best_beams[other]
            serious = (amplitudes[one, yours] < _NEAR * amplitudes[one, mine]) & (
                amplitudes[other, mine] < _NEAR * amplitudes[other, yours]
            )
            self.pair_weights[pair] = serious + _NEAR_TIE_WEIGHT * (mine != yours) + 1e-6

    def score_probes(self, offset: int) -> None:
        """Fill `utilities`, from a systematic sample of the pair_weights."""
        amplitudes, utilities, pairs = (
            self.amplitudes,
            self.utilities,
            self.pairs[offset % _OFFSETS :],
        )
        utilities[:] = 0
        spacing, reached = np.float64(total(self.pair_weights)) / _SAMPLED_PAIRS, 0.0
        for pair in range(len(self.pair_weights)):
            reached += self.pair_weights[pair]
            if reached > spacing / 2:
                draws = np.float32(int(reached / spacing + 0.5))
                reached -= draws * spacing
                one, other = pairs[pair, 0], pairs[pair, 1]
                noise = self.noises[one] + self.noises[other]
                for arm in range(len(utilities)):
                    mine, yours = amplitudes[one, arm], amplitudes[other, arm]
                    utilities[arm] -= draws * overlap(mine, yours, noise, self.relative)

    def discount_pairs(self, arm: int, offset: int) -> None:
        """Keep of each dispute what a reading of this probe would leave."""
        amplitudes, pairs = self.amplitudes, self.pairs[offset % _OFFSETS :]
        scale = np.float32(1) / total(self.pair_weights)
        for pair in range(len(self.pair_weights)):
            one, other = pairs[pair, 0], pairs[pair, 1]
            noise = self.noises[one] + self.noises[other]
            left = overlap(amplitudes[one, arm], amplitudes[other, arm], noise, self.relative)
            self.pair_weights[pair] = max(scale * self.pair_weights[pair] * left, np.float32(1e-20))


@kernel
def overlap(
    one: np.float32, other: np.float32, noise: np.float32, relative: np.float32
) -> np.float32:
    """How alike the readings of two amplitudes are: 1 if the same, and near 0 if far apart."""
    variance = noise + relative * one * other
    ratio = variance / (variance + (one - other) * (one - other))
    return ratio * ratio
