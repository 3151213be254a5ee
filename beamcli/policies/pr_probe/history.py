"""An episode's readings, and their likelihood under each particle.

Let P be the powers of a particle, G a probe's gain towards a path, and S the mean of that gain
around the path. A reading is Rician (`inference.observation`), with

    signal = the larger of P_main G_main and P_second G_second,
    noise = the smaller + P_diffuse + spread (P_main S_main + P_second S_second) + thermal noise.

The paths' phases are left out, because a few powers cannot reveal them. Measured patterns have no
phases at all, so there the smaller path and the diffuse power add to the signal instead.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import DB_PER_LOG, LOG_PER_DB, fast_exp, fast_log
from beamcli.policies.contract import Problem
from beamcli.policies.inference.observation import (
    ObservationModel,
    relative_variance,
    rician_log_likelihood,
    rician_log_undetected,
)
from beamcli.policies.pr_probe.constants import Constants
from beamcli.policies.pr_probe.particle_prior import PATHS, has_phases
from beamcli.policies.pr_probe.probe_set import ProbeSet, gain_in, spread_in

_MOST_ENTRIES = 256
# Products of powers within this range of the unit still fit a float32.
_RANGE_DB = np.float32(70)
_HEADROOM_DB = 20.0
_ENTRY = np.dtype(
    [("arm", int), ("detected", bool), ("count", "f4"), ("mean_dbm", "f4"), ("power", "f4")],
    align=True,
)


class MeasurementHistory(NamedTuple):
    """An episode's readings, kept as entries that each average the repeats of one probe.

    A probe's undetected readings have an entry of their own. If there is no room for a new entry,
    the oldest is dropped.

    Linear powers are in units of `state.unit_dbm`, which is one of the strongest readings.

    gains: (probes, directions), the transpose of `ProbeSet.packed_gains`.
    looked_up: (PATHS, particles), working space for one probe's gains.
    signals, noises: (particles,), the output of `predict`.
    exponent: an entry's mean is taken of the powers raised to this exponent. It is 1 for thermal
        noise, and tends to 0, which is a mean in dB, as the noise in dB grows.
    relative, misfit: the variances of the receiver's noise in dB and of the model's error,
        converted to noise-to-signal ratios by `relative_variance`.
    fading: 1 if paths add as complex amplitudes, and 0 if they add in power.
    """

    gains: np.ndarray
    entries: np.ndarray
    looked_up: np.ndarray
    signals: np.ndarray
    noises: np.ndarray
    exponent: np.float32
    relative: np.float32
    misfit: np.float32
    thermal_dbm: np.float32
    floor_dbm: np.float32
    fading: np.float32
    undetected_cost: np.float32
    state: Scalars

    @staticmethod
    def new(
        problem: Problem, probes: ProbeSet, count: int, constants: Constants
    ) -> "MeasurementHistory":
        model, zero = ObservationModel.of(problem), np.float32(0)
        gains = probes.packed_gains(problem.separation, constants.spread_widths)
        return MeasurementHistory(
            gains=constant(gains.T, np.uint32),
            entries=np.zeros(min(problem.horizon, _MOST_ENTRIES), _ENTRY).view(np.recarray),
            looked_up=aligned(np.zeros((PATHS, count)), np.uint32),
            signals=aligned(np.zeros(count)),
            noises=aligned(np.zeros(count)),
            exponent=np.float32(1 / (1 + min(problem.added_noise_db, 10.0) ** 2)),
            relative=model.relative,
            misfit=np.float32(relative_variance(constants.misfit_db**2)),
            thermal_dbm=np.float32(model.thermal_dbm),
            floor_dbm=np.float32(
                -np.inf if problem.noise_floor_dbm is None else problem.noise_floor_dbm
            ),
            fading=np.float32(has_phases(problem)),
            undetected_cost=np.float32(constants.undetected_cost),
            state=scalars(opened=0, used=0, unit_dbm=zero, thermal=zero, floor=zero),
        )

    def clear(self, unit_dbm: np.float32) -> None:
        self.state.opened, self.state.used = 0, 0
        self.use_unit(unit_dbm)

    def use_unit(self, unit_dbm: np.float32) -> None:
        state = self.state
        state.unit_dbm = unit_dbm
        state.thermal = linear(self.thermal_dbm - unit_dbm)
        state.floor = linear(self.floor_dbm - unit_dbm)
        for place in range(state.used):
            self.entries[place].power = linear(self.entries[place].mean_dbm - unit_dbm)

    def add(self, arm: int, reading_dbm: np.float32, detected: bool) -> bool:
        """Store a reading, and return whether the likelihoods of earlier entries are unchanged."""
        state, entries, place = self.state, self.entries, 0
        before, rebased = state.used, state.used == 0 or reading_dbm > state.unit_dbm + _HEADROOM_DB
        while place < state.used and (
            entries[place].arm != arm or entries[place].detected != detected
        ):
            place += 1
        if place == state.used:
            place = state.opened % len(entries)
            state.opened += 1
            state.used = min(state.opened, len(entries))
            entries[place].arm, entries[place].detected = arm, detected
            entries[place].count, entries[place].mean_dbm = 0, reading_dbm
        entry = entries[place]
        whole = entry.count + linear(self.exponent * (reading_dbm - entry.mean_dbm))
        entry.count += 1
        entry.mean_dbm += DB_PER_LOG * fast_log(whole / entry.count) / self.exponent
        self.use_unit(reading_dbm if rebased else state.unit_dbm)
        return state.used > before and not rebased

    @bulky_kernel
    def add_log_likelihood(
        self, logs: np.ndarray, directions: np.ndarray, powers: np.ndarray, first: int
    ) -> None:
        """Add to `logs` each particle's log likelihood of the entries from number `first` on.

        `directions` and `powers` are the particles as `ParticleFilter.unpack` gives them.
        """
        signals, noises, floor = self.signals, self.noises, self.state.floor
        for place in range(first, self.state.used):
            entry, thermal = self.entries[place], self.state.thermal
            power, count = entry.power, entry.count
            self.predict(entry.arm, directions, powers)
            if entry.detected:
                # Repeats average out only the receiver's noise. In their mean, most of the thermal
                # noise is a known power.
                lift = floor + thermal - thermal / count
                thermal, relative = thermal / count, self.relative / count + self.misfit
                for particle in range(len(logs)):
                    signal, noise = signals[particle] + lift, noises[particle] + thermal
                    logs[particle] += rician_log_likelihood(power, signal, noise, relative)
            else:
                least, relative = -count * self.undetected_cost, self.relative + self.misfit
                for particle in range(len(logs)):
                    signal, noise = signals[particle] + floor, noises[particle] + thermal
                    log_chance = rician_log_undetected(power, signal, noise, relative)
                    logs[particle] += max(log_chance, least)

    @bulky_kernel
    def predict(self, arm: int, directions: np.ndarray, powers: np.ndarray) -> None:
        """Fill `signals` and `noises` for one probe, without the receiver's noise."""
        gains, looked_up = self.gains[arm], self.looked_up
        # The look-ups have a loop of their own, so that the next loop can be vectorised.
        for start in range(0, len(self.signals), 4):
            for step in range(4):
                column = np.uint64(start + step)
                looked_up[0, column] = gains[directions[0, column]]
                looked_up[1, column] = gains[directions[1, column]]
        for particle in range(len(self.signals)):
            self.signals[particle], self.noises[particle] = self.signal_and_noise(
                looked_up[0, particle], looked_up[1, particle], powers, particle
            )

    def signal_and_noise(
        self, of_main: np.uint32, of_second: np.uint32, powers: np.ndarray, particle: int
    ) -> tuple[np.float32, np.float32]:
        """Return one particle's signal and noise powers in a probe, without the thermal noise.

        `of_main` and `of_second` are the probe's packed gains towards the particle's two paths.
        """
        main, second = powers[0, particle], powers[1, particle]
        one, other = main * gain_in(of_main), second * gain_in(of_second)
        spread = powers[3, particle] * (main * spread_in(of_main) + second * spread_in(of_second))
        rest = min(one, other) + powers[2, particle]
        return max(one, other) + (rest - self.fading * rest), self.fading * rest + spread


@kernel
def linear(level_db: np.float32) -> np.float32:
    """10^(level_db / 10), limited to the range whose products fit a float32."""
    return fast_exp(LOG_PER_DB * min(max(level_db, -_RANGE_DB), _RANGE_DB))
