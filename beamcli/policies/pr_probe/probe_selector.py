"""Which probes to read: greedy experimental design by equivalence classes.

Two members of the panel conflict if neither's best beam is within 1 dB for the other. The next
probe is the one that leaves the least conflict (after EC2: Golovin, Krause and Ray 2010). If a pair
has the amplitudes a and b in a probe, a reading of that probe leaves the share

    overlap = (v / (v + (a - b)^2))^2

of the pair's conflict, where v is a few variances of the reading. Within a round, each conflict is
multiplied by its overlaps in the probes chosen so far, so the round's probes complement each other.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import total
from beamcli.policies.pr_probe.constants import Constants
from beamcli.policies.pr_probe.panel import Panel
from beamcli.policies.pr_probe.particle_filter import ParticleFilter

# A round draws `_PAIRS` pairs of members for each of its probes, and at most `_MOST_PAIRS`. The
# probes are scored on a sample of `_SCORED_PAIRS` of them.
_PAIRS, _MOST_PAIRS, _SCORED_PAIRS = 384, 3072, 96
_OFFSETS = 8192
# Even members that agree are worth telling apart a little, so that no probe is wasted.
_LEAST_WEIGHT = np.float32(1e-3)
_ONE = np.float32(1)


class ProbeSelector(NamedTuple):
    """Scores each probe by how well it tells apart random pairs of the panel's members.

    pairs: (many, 2), the members' indices. A round uses the pairs from `state.offset` on.
    conflicts: the weight of each of those pairs, which is high if they need different beams.
    utilities: (probes,), how much of the conflict a reading of each probe would remove.
    margin, relative: v = margin * the pair's mean noise power + relative * a * b.
    """

    panel: Panel
    pairs: np.ndarray
    conflicts: np.ndarray
    utilities: np.ndarray
    margin: np.float32
    relative: np.float32
    state: Scalars

    @staticmethod
    def new(
        panel: Panel,
        posterior: ParticleFilter,
        round_size: int,
        constants: Constants,
        random: np.random.Generator,
    ) -> "ProbeSelector":
        (members, probes), pairs = panel.amplitudes.shape, min(_PAIRS * round_size, _MOST_PAIRS)
        relative = posterior.history.relative + posterior.history.misfit
        return ProbeSelector(
            panel=panel,
            pairs=constant(random.integers(members, size=(_OFFSETS + pairs, 2)), np.uint32),
            conflicts=aligned(np.zeros(pairs)),
            utilities=aligned(np.zeros(probes)),
            margin=np.float32(constants.margin),
            relative=np.float32(constants.margin * relative),
            state=scalars(offset=0),
        )

    def start_round(self, posterior: ParticleFilter) -> None:
        """Draw the round's pairs, and weigh their conflicts."""
        self.state.offset = posterior.random.below(_OFFSETS) if posterior.history.state.used else 0
        panel, pairs = self.panel, self.pairs[self.state.offset :]
        for pair in range(len(self.conflicts)):
            one, other = pairs[pair, 0], pairs[pair, 1]
            mine, yours = panel.best_beams[one], panel.best_beams[other]
            fails_one = panel.amplitudes[one, yours] < panel.bars[one]
            fails_other = panel.amplitudes[other, mine] < panel.bars[other]
            self.conflicts[pair] = (fails_one & fails_other) + _LEAST_WEIGHT

    def add_to_round(self, probe: int) -> None:
        """Multiply each pair's conflict by its overlap in `probe`, which has joined the round."""
        amplitudes, pairs = self.panel.amplitudes, self.pairs[self.state.offset :]
        scale = _ONE / total(self.conflicts)
        for pair in range(len(self.conflicts)):
            one, other = pairs[pair, 0], pairs[pair, 1]
            mine, yours = amplitudes[one, probe], amplitudes[other, probe]
            left = overlap(mine, yours, self.noise(one, other), self.relative)
            self.conflicts[pair] = max(scale * self.conflicts[pair] * left, np.float32(1e-20))

    def score_probes(self, thorough: bool) -> None:
        """Fill `utilities` from a sample of the pairs, drawn in proportion to their conflicts.

        A `thorough` sample is as large as the number of pairs.
        """
        amplitudes, pairs = self.panel.amplitudes, self.pairs[self.state.offset :]
        utilities, relative = self.utilities, self.relative
        for probe in range(len(utilities)):
            utilities[probe] = 0
        sample_size = len(self.conflicts) if thorough else _SCORED_PAIRS
        spacing, reached = np.float64(total(self.conflicts)) / sample_size, 0.0
        for pair in range(len(self.conflicts)):
            reached += self.conflicts[pair]
            if reached > spacing / 2:
                draws = np.float32(int(reached / spacing + 0.5))
                reached -= draws * spacing
                one, other = pairs[pair, 0], pairs[pair, 1]
                noise = self.noise(one, other)
                for probe in range(len(utilities)):
                    left = overlap(
                        amplitudes[one, probe], amplitudes[other, probe], noise, relative
                    )
                    utilities[probe] += draws * (_ONE - left)

    def noise(self, one: int, other: int) -> np.float32:
        """The part of v that does not grow with the amplitudes."""
        return self.margin * (self.panel.noises[one] + self.panel.noises[other]) / np.float32(2)


@kernel
def overlap(
    mine: np.float32, yours: np.float32, noise: np.float32, relative: np.float32
) -> np.float32:
    """How alike the readings of two amplitudes are: 1 if they are equal, and near 0 if not."""
    variance = noise + relative * abs(mine * yours)
    ratio = variance / (variance + (mine - yours) * (mine - yours))
    return ratio * ratio
