"""Which probe to read next: greedy experimental design by equivalence classes.

Two particles conflict if neither's best beam is within 1 dB for the other. The next probe is the
one that leaves the least conflict (after EC2: Golovin, Krause and Ray 2010). If a pair predicts the
amplitudes a and b for a probe, then a reading of it leaves their overlap

    (v / (v + (a - b)^2))^2,

where v is a few variances of that reading. The diffuse power is part of v, so a particle that
distrusts the physics expects little of a wide beam or a side lobe, and asks for the peak itself.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, total
from beamcli.policies.contract import Problem
from beamcli.policies.pr_probe.constants import TUNED, Constants
from beamcli.policies.pr_probe.history import linear
from beamcli.policies.pr_probe.particle_filter import ParticleFilter
from beamcli.policies.pr_probe.probe_set import ProbeSet, gain_in, spread_in

PANEL_SIZE = 128

# 1 dB as a ratio of amplitudes.
_NEAR = np.float32(10 ** (-1 / 20))
_PAIRS, _MOST_PAIRS, _SAMPLED_PAIRS, _OFFSETS = 384, 6144, 176, 8192
# Even particles that agree are worth telling apart a little, so that no probe is wasted.
_LEAST_WEIGHT = np.float32(1e-3)
_MARGIN = np.float32(TUNED.margin)
_DIFFUSE_NOISE = np.float32(TUNED.diffuse_noise)
_SPREAD_LIFT = np.float32(TUNED.spread_lift)
_UNDETECTED_PULL = np.float32(TUNED.undetected_pull)
_NEAR_TIE_WEIGHT = np.float32(TUNED.near_tie_weight)
_MEASURED_PROBE_WORTH = np.float32(TUNED.measured_probe_worth)
_REPEATED_PULL = np.float32(0.97)
_HALF, _ONE = np.float32(0.5), np.float32(1)


class ProbeSelector(NamedTuple):
    """It works on a panel: PANEL_SIZE of the particles, evenly taken.

    gains: (directions, probes), the `ProbeSet`'s.
    pulled, kept: (probes,). A particle's amplitude a for a probe is corrected by that probe's own
        readings to pulled + kept a, since the model's error there is lasting.
    amplitudes: (PANEL_SIZE, probes), so corrected, and lifted by the noise as a reading is.
    noises: (PANEL_SIZE,), each one's part of v. The rest is a b times `relatives` (probes,).
    best_beams: (PANEL_SIZE,), each one's best data beam.
    pairs: (many, 2), at random. `pair_weights` weighs a stretch of them, from `state.offset`.
    utilities: (probes,), the conflict that each would settle.
    measured_probes: how many of the last probes are measured probing beams. Their utility is
        multiplied by `state.worth`.
    """

    gains: np.ndarray
    pulled: np.ndarray
    kept: np.ndarray
    amplitudes: np.ndarray
    noises: np.ndarray
    best_beams: np.ndarray
    pairs: np.ndarray
    pair_weights: np.ndarray
    utilities: np.ndarray
    relatives: np.ndarray
    measured_probes: int
    detect_dbm: np.float32
    own_error: np.float32
    ramp_db: np.float32
    state: Scalars

    @staticmethod
    def new(
        problem: Problem,
        probes: ProbeSet,
        posterior: ParticleFilter,
        burst: int,
        tuned: Constants,
        random: np.random.Generator,
    ) -> "ProbeSelector":
        pairs, count = min(_PAIRS * burst, _MOST_PAIRS), probes.gains.shape[1]
        history = posterior.history
        return ProbeSelector(
            gains=constant(probes.gains, np.uint32),
            pulled=aligned(np.zeros(count)),
            kept=aligned(np.zeros(count)),
            amplitudes=aligned(np.zeros((PANEL_SIZE, count))),
            noises=aligned(np.zeros(PANEL_SIZE)),
            best_beams=np.zeros(PANEL_SIZE, np.uint32),
            pairs=constant(random.integers(PANEL_SIZE, size=(_OFFSETS + pairs, 2)), np.uint32),
            pair_weights=aligned(np.zeros(pairs)),
            utilities=aligned(np.zeros(count)),
            relatives=constant(
                tuned.margin * (history.relative + history.misfits + tuned.least_relative)
            ),
            measured_probes=count - problem.arms - len(probes.weights),
            detect_dbm=np.float32(-1e4 if problem.detect_dbm is None else problem.detect_dbm),
            own_error=np.float32(tuned.own_error),
            ramp_db=np.float32(tuned.ramp_db),
            state=scalars(offset=0, worth=_ONE),
        )

    def take_readings(self, posterior: ParticleFilter) -> None:
        """Prepare for `predict_panel`."""
        history = posterior.history
        # The first probes are the same in every episode, so one burst of all is a fixed set.
        self.state.offset = posterior.random.below(_OFFSETS) if history.state.used else 0
        self.state.worth = _MEASURED_PROBE_WORTH if history.state.used else _ONE
        diffuse = history.fading * total(posterior.powers[2]) / np.float32(len(posterior.work))
        for probe in range(len(self.kept)):
            self.pulled[probe], self.kept[probe] = 0, 1
        for place in range(history.state.used):
            entry = history.entries[place]
            lasting = self.own_error * (diffuse + history.misfits[entry.arm] * entry.power)
            passing = (history.state.thermal + history.relative * entry.power) / entry.count
            pull, power = lasting / (lasting + passing), entry.power
            if not entry.detected:
                pull = _UNDETECTED_PULL if entry.count < 2 else _REPEATED_PULL
                power *= _HALF
            self.pulled[entry.arm], self.kept[entry.arm] = pull * np.sqrt(power), _ONE - pull

    def predict_panel(self, posterior: ParticleFilter, panel: int, counts: np.ndarray) -> None:
        """Fill `amplitudes`. Each particle adds 1 to the `counts` of the beams within its 1 dB."""
        powers, history, levels = posterior.powers, posterior.history, posterior.history.state
        bound = linear(self.detect_dbm - levels.unit_dbm)
        for particle in range(PANEL_SIZE):
            each = particle * (len(posterior.work) // PANEL_SIZE) + panel
            main, second, diffuse = powers[0, each], powers[1, each], powers[2, each]
            fading = history.fading * diffuse
            self.noises[particle] = _MARGIN * (
                _HALF * (levels.thermal + bound) + _DIFFUSE_NOISE * fading
            )
            spread_lift = _SPREAD_LIFT * powers[3, each]
            # A reading's median is lifted by about half of its noise.
            lift = _HALF * (levels.thermal + fading)
            floor, amplitudes = lift + diffuse - fading, self.amplitudes[particle]
            of_main = self.gains[posterior.directions[0, each]]
            of_second = self.gains[posterior.directions[1, each]]
            for probe in range(len(amplitudes)):
                one, other = of_main[probe], of_second[probe]
                spread = main * spread_in(one) + second * spread_in(other)
                power = main * gain_in(one) + second * gain_in(other) + spread_lift * spread + floor
                amplitudes[probe] = self.pulled[probe] + self.kept[probe] * np.sqrt(power)

            best_beam = self.best_beams[particle] = argmax(amplitudes[: len(counts)])
            top = amplitudes[best_beam]
            lift = min(lift, _HALF * top * top)
            bar = np.sqrt(_NEAR * _NEAR * (top * top - lift) + lift)
            # The hint ranks the beams that no particle would take.
            slope, hint = _ONE / (self.ramp_db * (top - bar)), np.float32(1e-3) / top
            for beam in range(len(counts)):
                near = _HALF + slope * (amplitudes[beam] - bar)
                counts[beam] += min(max(near, hint * amplitudes[beam]), _ONE)

    def weigh_pairs(self) -> None:
        amplitudes, pairs = self.amplitudes, self.pairs[self.state.offset :]
        for pair in range(len(self.pair_weights)):
            one, other = pairs[pair, 0], pairs[pair, 1]
            mine, yours = self.best_beams[one], self.best_beams[other]
            conflict = (amplitudes[one, yours] < _NEAR * amplitudes[one, mine]) & (
                amplitudes[other, mine] < _NEAR * amplitudes[other, yours]
            )
            near_tie = _NEAR_TIE_WEIGHT * (mine != yours)
            self.pair_weights[pair] = conflict + near_tie + _LEAST_WEIGHT

    def discount_pairs(self, arm: int) -> None:
        """Within a burst: keep of each pair's weight what a reading of this probe would leave."""
        pairs, scale = self.pairs[self.state.offset :], _ONE / total(self.pair_weights)
        for pair in range(len(self.pair_weights)):
            left = self.overlap(pairs[pair, 0], pairs[pair, 1], arm)
            self.pair_weights[pair] = max(scale * self.pair_weights[pair] * left, np.float32(1e-20))

    def score_probes(self) -> None:
        """Fill `utilities`, from a systematic sample of the pairs by their weights."""
        pairs, utilities = self.pairs[self.state.offset :], self.utilities
        for probe in range(len(utilities)):
            utilities[probe] = 0
        spacing, reached = np.float64(total(self.pair_weights)) / _SAMPLED_PAIRS, 0.0
        for pair in range(len(self.pair_weights)):
            reached += self.pair_weights[pair]
            if reached > spacing / 2:
                draws = np.float32(int(reached / spacing + 0.5))
                reached -= draws * spacing
                one, other = pairs[pair, 0], pairs[pair, 1]
                for probe in range(len(utilities)):
                    utilities[probe] += draws * (_ONE - self.overlap(one, other, probe))
        for probe in range(len(utilities) - self.measured_probes, len(utilities)):
            utilities[probe] *= self.state.worth

    def overlap(self, one: int, other: int, probe: int) -> np.float32:
        """How alike two particles' readings are: 1 if the same, and near 0 if far apart."""
        mine, yours = self.amplitudes[one, probe], self.amplitudes[other, probe]
        variance = self.noises[one] + self.noises[other] + self.relatives[probe] * mine * yours
        ratio = variance / (variance + (mine - yours) * (mine - yours))
        return ratio * ratio
