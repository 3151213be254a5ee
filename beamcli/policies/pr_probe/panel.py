"""The panel: a subset of the particles, each with a random draw of every probe's true amplitude.

A particle gives a probe the amplitude a = sqrt(P_main G_main + P_second G_second + rest). The
rest is half of the diffuse, spread and thermal power. The particle also says how wrong that is. At
its best beam, the relative error has the variance

    s^2 = (noise + misfit signal) / (2 power),

with the signal and noise of `history`. So a data beam's draw is a (1 + s z), where z is a Gaussian
field that is alike in beams with alike patterns. The draw is then conditioned on the readings by a
Kalman filter (Matheron's rule), because the model's error in a beam lasts from reading to reading.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled, argmax, total
from beamcli.policies.contract import Problem
from beamcli.policies.pr_probe.constants import Constants
from beamcli.policies.pr_probe.history import linear
from beamcli.policies.pr_probe.particle_filter import ParticleFilter
from beamcli.policies.pr_probe.particle_prior import DIFFUSE, SPREAD
from beamcli.policies.pr_probe.probe_set import ProbeSet, gain_in, spread_in

# The share of a power that is lost by 1 dB.
_LOST_BY_1DB = np.float32(1 - 10**-0.1)
_FIELDS = 128
# Rows are padded to a multiple of this length, so that their loops are wholly vectorised.
_PADDING = 32
# This keeps the Kalman filter stable when two beams that were read are nearly the same.
_JITTER = np.float32(0.01)
# This share of a particle's vote goes by amplitude, to rank beams whose chances are equal.
_TIE_BREAK = np.float32(1e-3)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_CORRECTION = np.dtype([("arm", "u4"), ("amplitude", "f4"), ("noise", "f4"), ("precision", "f4")])


class Panel(NamedTuple):
    """A subset of the particles, called members, with a draw of every probe's amplitude for each.

    The members are taken at even intervals from the filter's particles.

    gains: (directions, probes), from `ProbeSet.packed_gains`.
    peak_beams: (directions,), the best data beam in each direction.
    peak_spread: the usual ratio in that beam of its mean gain S around a path to its gain G.
    correlations: (beams, beams), of the field z. They are the cosines between the beams' patterns.
    fields: (many, probes), draws of z. They are 0 for wide beams.
    normals: draws of the receiver's noise, for Matheron's rule.
    corrections, covariances: the Kalman filter's steps, of which `state.corrections` are in use.
    amplitudes: (members, probes), the draws. Like a reading, each holds some receiver's noise.
    best_beams: (members,), the best data beam of each draw.
    bars: (members,), the amplitude that is 1 dB under that beam's.
    noises: (members,), the noise power that a probe must overcome. It includes some spread power,
        because a cluster of paths hides the flanks of a beam and leaves only its peak reliable.
    """

    gains: np.ndarray
    peak_beams: np.ndarray
    peak_spread: np.float32
    correlations: np.ndarray
    fields: np.ndarray
    normals: np.ndarray
    corrections: np.ndarray
    covariances: np.ndarray
    amplitudes: np.ndarray
    best_beams: np.ndarray
    bars: np.ndarray
    noises: np.ndarray
    detect_dbm: np.float32
    spread_noise_share: np.float32
    state: Scalars

    @staticmethod
    def new(
        problem: Problem,
        probes: ProbeSet,
        posterior: ParticleFilter,
        members: int,
        constants: Constants,
        random: np.random.Generator,
    ) -> "Panel":
        gains, peak_beams = posterior.history.gains.T, probes.table.best_beams
        width = -(-gains.shape[1] // _PADDING) * _PADDING
        peaks = gains[np.arange(len(gains)), peak_beams]
        patterns = probes.table.gains[:, : problem.arms]
        patterns = patterns - patterns.min(axis=0) + np.float32(1e-12)
        patterns /= np.linalg.norm(patterns, axis=0)
        fields = random.standard_normal((_FIELDS, len(patterns)), np.float32) @ patterns
        entries = len(posterior.history.entries)
        return Panel(
            gains=constant(np.pad(gains, [(0, 0), (0, width - gains.shape[1])]), np.uint32),
            peak_beams=constant(peak_beams, np.uint32),
            peak_spread=np.float32(spread_in(peaks).sum() / gain_in(peaks).sum()),
            correlations=constant(patterns.T @ patterns),
            fields=constant(np.pad(fields, [(0, 0), (0, width - problem.arms)])),
            normals=constant(random.normal(size=_FIELDS + entries)),
            corrections=np.zeros(entries, _CORRECTION).view(np.recarray),
            covariances=aligned(np.zeros((entries, problem.arms))),
            amplitudes=aligned(np.zeros((members, width))),
            best_beams=np.zeros(members, np.uint32),
            bars=aligned(np.zeros(members)),
            noises=aligned(np.zeros(members)),
            detect_dbm=np.float32(-np.inf if problem.detect_dbm is None else problem.detect_dbm),
            spread_noise_share=np.float32(constants.spread_noise_share),
            state=scalars(corrections=0, bound=_ZERO),
        )

    def take_readings(self, posterior: ParticleFilter) -> None:
        """Prepare `draw` by running the Kalman filter, with the error of a typical particle."""
        history, state, count = posterior.history, self.state, np.float32(len(posterior.work))
        unit_dbm, beams = history.state.unit_dbm, len(self.correlations)
        diffuse = history.fading * linear(total(posterior.particles[DIFFUSE]) / count - unit_dbm)
        spread = self.peak_spread * linear(total(posterior.particles[SPREAD]) / count)
        state.corrections, state.bound = 0, linear(self.detect_dbm - unit_dbm)
        for place in range(history.state.used):
            entry, variance = history.entries[place], _ONE
            if not entry.detected:
                continue
            if entry.arm < beams:
                covariances = self.covariances[state.corrections]
                for beam in range(beams):
                    covariances[beam] = self.correlations[entry.arm, beam]
                for earlier in range(state.corrections):
                    correction, row = self.corrections[earlier], self.covariances[earlier]
                    if correction.arm < beams:
                        add_scaled(covariances, -row[entry.arm] * correction.precision, row)
                variance = covariances[entry.arm]
            passing = (history.state.thermal + history.relative * entry.power) / entry.count
            lasting = diffuse + (history.misfit + spread) * entry.power
            correction = self.corrections[state.corrections]
            correction.arm, correction.noise = entry.arm, np.sqrt(_HALF * passing)
            correction.amplitude = np.sqrt(entry.power)
            correction.precision = _ONE / (variance + passing / lasting + _JITTER)
            state.corrections += 1

    def draw(self, posterior: ParticleFilter, first: int, probes: int, votes: np.ndarray) -> None:
        """Draw each member's amplitudes in the first `probes` probes.

        Each member adds 1 to the `votes` (beams,) of the beams within 1 dB of its best.
        """
        history, powers, members = posterior.history, posterior.powers, len(self.amplitudes)
        # The first probes are the same in every episode, so that a first round is a fixed set.
        offset = posterior.random.below(_FIELDS) if history.state.used else 0
        # Noise raises the median of a reading by about half of its power.
        lift = history.state.floor + _HALF * history.state.thermal
        # A detection threshold hides weak readings, as noise of that power would.
        receiver_noise = history.state.thermal + self.state.bound
        interval = len(posterior.work) / members
        for member in range(members):
            particle, amplitudes = int(member * interval) + first, self.amplitudes[member]
            direction, number = posterior.directions[0, particle], (offset + member) % _FIELDS
            of_main, of_second = (
                self.gains[direction],
                self.gains[posterior.directions[1, particle]],
            )
            peak, field = self.peak_beams[direction], self.fields[number]
            signal, noise = history.signal_and_noise(
                of_main[peak], of_second[peak], powers, particle
            )
            error = np.sqrt(_HALF * (noise + history.misfit * signal) / (signal + noise + lift))

            main, second, diffuse = powers[0, particle], powers[1, particle], powers[2, particle]
            spread = powers[3, particle] * main
            spread_noise = self.spread_noise_share * self.peak_spread * spread
            self.noises[member] = receiver_noise + history.fading * diffuse + spread_noise
            floor = lift + diffuse - _HALF * history.fading * diffuse
            for probe in range(probes):
                power = main * gain_in(of_main[probe]) + second * gain_in(of_second[probe]) + floor
                power += _HALF * spread * spread_in(of_main[probe])
                amplitudes[probe] = np.sqrt(power) * (_ONE + error * field[probe])
            self.condition(amplitudes, self.normals[number:])
            self.vote(member, lift, votes)

    def condition(self, amplitudes: np.ndarray, normals: np.ndarray) -> None:
        """Move one member's draw towards the readings. A wide beam corrects only itself."""
        data_beams = amplitudes[: len(self.correlations)]
        for place in range(self.state.corrections):
            correction = self.corrections[place]
            innovation = correction.amplitude - amplitudes[correction.arm]
            if correction.arm < len(data_beams):
                innovation += correction.noise * normals[place]
                add_scaled(data_beams, correction.precision * innovation, self.covariances[place])
            else:
                amplitudes[correction.arm] += correction.precision * innovation

    def vote(self, member: int, lift: float, votes: np.ndarray) -> None:
        """Store one member's best beam and bar, and add its vote for the beams within 1 dB of it.

        The vote rises from 0 to 1 across 1 dB, which smooths the noise of a small panel.
        """
        amplitudes = self.amplitudes[member][: len(votes)]
        best_beam = self.best_beams[member] = argmax(amplitudes)
        top = max(amplitudes[best_beam], np.float32(1e-10))
        bar = np.sqrt(top * top - _LOST_BY_1DB * max(top * top - lift, _HALF * top * top))
        self.bars[member] = bar
        slope, by_amplitude = _ONE / (top - bar), _TIE_BREAK / top
        for beam in range(len(votes)):
            ramp = min(max(_HALF + slope * (amplitudes[beam] - bar), _ZERO), _ONE - _TIE_BREAK)
            votes[beam] += ramp + by_amplitude * amplitudes[beam]
