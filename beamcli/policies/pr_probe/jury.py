"""A sample of the cloud, which says how good each data beam is and which probe to read next."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import argmax, total
from beamcli.policies.pr_probe.channel_prior import DIFFUSE, PEAK
from beamcli.policies.pr_probe.cloud import Cloud

JURORS = 128

# 1 dB as a ratio of amplitudes.
_NEAR = np.float32(10 ** (-1 / 20))
_PAIRS, _MOST_PAIRS, _OFFSETS = 768, 6144, 8192
_DISPUTES_HEARD = 192
# Two best beams that differ, but not by 1 dB, still make this much of a dispute.
_QUIBBLE = 0.1
# Amplitudes count as apart only at several deviations, and never within some 2 dB.
_MARGIN, _LEAST_RELATIVE = 3.5, 0.025


class Jury(NamedTuple):
    """Two jurors are in dispute if neither's best beam is within 1 dB for the other. The next
    probe is the one that leaves the least dispute: on which the disputing pairs foresee the most
    different readings, given the noise. Within a burst, what earlier probes settle counts no more.

    amplitudes: (jurors, probes), what each foresees, lifted by the noise as a reading is.
    noises: (jurors,), the variance within which it cannot tell two amplitudes apart.
    favourites: (jurors,), each one's best data beam.
    pairs: (many, 2), random pairs of jurors; `disputes` weighs a stretch of them.
    """

    pairs: np.ndarray
    amplitudes: np.ndarray
    noises: np.ndarray
    favourites: np.ndarray
    disputes: np.ndarray
    merits: np.ndarray
    relative: np.float32

    @staticmethod
    def new(cloud: Cloud, burst: int, random: np.random.Generator) -> "Jury":
        pairs, probes = min(_PAIRS * burst, _MOST_PAIRS), cloud.gains.shape[1]
        return Jury(
            constant(random.integers(JURORS, size=(_OFFSETS + pairs, 2)), np.uint32),
            aligned(np.zeros((JURORS, probes))),
            aligned(np.zeros(JURORS)),
            np.zeros(JURORS, np.uint32),
            aligned(np.zeros(pairs)),
            aligned(np.zeros(probes)),
            np.float32(_MARGIN * (cloud.logbook.relative + _LEAST_RELATIVE)),
        )

    def hear(self, cloud: Cloud, panel: int, votes: np.ndarray) -> None:
        """Seat one of the cloud's panels of jurors. Each adds 1 to the beams within its 1 dB."""
        channels, thermal = cloud.channels, cloud.logbook.state.thermal
        for juror in range(JURORS):
            each, amplitudes = juror * (channels.shape[1] // JURORS) + panel, self.amplitudes[juror]
            lift = np.float32(0.5) * (thermal + channels[DIFFUSE, each] * channels[PEAK, each])
            self.noises[juror] = _MARGIN * lift
            cloud.foresee(each, lift, amplitudes)
            favourite = argmax(amplitudes[: len(votes)])
            self.favourites[juror] = favourite
            # The verdict falls from 1 at 0.5 dB under the best to 0 at 1.5 dB: the model is rough.
            bar = np.sqrt(_NEAR * _NEAR * (amplitudes[favourite] ** 2 - lift) + lift)
            slope = np.float32(1 / max(amplitudes[favourite] - bar, 1e-20))
            hint = np.float32(1e-3) / amplitudes[favourite]
            for beam in range(len(votes)):
                verdict = np.float32(0.5) + slope * (amplitudes[beam] - bar)
                # The hint ranks the beams that no juror would take.
                votes[beam] += min(max(verdict, hint * amplitudes[beam]), np.float32(1))

    def find_disputes(self, offset: int) -> None:
        amplitudes, pairs = self.amplitudes, self.pairs[offset % _OFFSETS :]
        for pair in range(len(self.disputes)):
            one, other = pairs[pair, 0], pairs[pair, 1]
            mine, yours = self.favourites[one], self.favourites[other]
            serious = (amplitudes[one, yours] < _NEAR * amplitudes[one, mine]) & (
                amplitudes[other, mine] < _NEAR * amplitudes[other, yours]
            )
            self.disputes[pair] = serious + _QUIBBLE * (mine != yours) + 1e-6

    def weigh_probes(self, offset: int) -> None:
        """Fill `merits`, from a systematic sample of the disputes."""
        amplitudes, merits, pairs = self.amplitudes, self.merits, self.pairs[offset % _OFFSETS :]
        merits[:] = 0
        spacing, reached = np.float64(total(self.disputes)) / _DISPUTES_HEARD, 0.0
        for pair in range(len(self.disputes)):
            reached += self.disputes[pair]
            if reached > spacing / 2:
                draws = np.float32(int(reached / spacing + 0.5))
                reached -= draws * spacing
                one, other = pairs[pair, 0], pairs[pair, 1]
                noise = self.noises[one] + self.noises[other]
                for arm in range(len(merits)):
                    mine, yours = amplitudes[one, arm], amplitudes[other, arm]
                    merits[arm] -= draws * overlap(mine, yours, noise, self.relative)

    def settle(self, arm: int, offset: int) -> None:
        """Keep of each dispute what a reading of this probe would leave."""
        amplitudes, pairs = self.amplitudes, self.pairs[offset % _OFFSETS :]
        scale = np.float32(1) / total(self.disputes)
        for pair in range(len(self.disputes)):
            one, other = pairs[pair, 0], pairs[pair, 1]
            noise = self.noises[one] + self.noises[other]
            left = overlap(amplitudes[one, arm], amplitudes[other, arm], noise, self.relative)
            self.disputes[pair] = max(scale * self.disputes[pair] * left, np.float32(1e-20))


@kernel
def overlap(
    one: np.float32, other: np.float32, noise: np.float32, relative: np.float32
) -> np.float32:
    """How alike the readings of two amplitudes are: 1 if the same, and near 0 if far apart."""
    variance = noise + relative * one * other
    ratio = variance / (variance + (one - other) * (one - other))
    return ratio * ratio
