"""An episode's readings, and their likelihood under each particle.

With P the powers of a particle, G a probe's gain and S its mean around a direction, a reading is
Rician (`inference.observation`) with

    signal = the larger of P_main G_main and P_second G_second,
    noise = the smaller + P_diffuse + P_spread (S_main + S_second P_second / P_main) + thermal.

The paths' phases are left out: a few powers cannot reveal them, and a sampler that tries sticks.
Only the thermal noise is new in each reading, so repeats of a probe average out nothing else.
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
from beamcli.policies.pr_probe.constants import TUNED, Constants
from beamcli.policies.pr_probe.particle_prior import PATHS, UNKNOWN_DBM
from beamcli.policies.pr_probe.probe_set import ProbeSet, gain_in, spread_in

_MOST_ENTRIES = 256
# Products of powers within this range of the unit still fit a float32.
_RANGE_DB = np.float32(70)
_HEADROOM_DB = 20.0
_MOST_LOG_UNDETECTED = np.float32(TUNED.most_log_undetected)
_ENTRY = np.dtype(
    [("arm", int), ("detected", bool), ("count", "f4"), ("mean_dbm", "f4"), ("power", "f4")],
    align=True,
)


class MeasurementHistory(NamedTuple):
    """Readings of one probe share an entry. If there is no room, the oldest entry goes.

    Linear powers are in units of `state.unit_dbm`, one of the episode's loudest readings.

    gains: (probes, directions), the `ProbeSet`'s.
    looked_up: (PATHS, particles), room for one probe's gains.
    signals, noises: (particles,), as left by `predict`.
    exponent: an entry's mean is of the powers to this exponent. It is 1 for thermal noise, and
        tends to 0, a mean in dB, as the noise in dB grows.
    relative: the receiver's noise in dB, as a share of a power.
    misfits: (probes,), the model's error in dB, likewise.
    first_thermal: the noise assumed before any reading, as a share of the main path.
    """

    gains: np.ndarray
    entries: np.ndarray
    looked_up: np.ndarray
    signals: np.ndarray
    noises: np.ndarray
    exponent: np.float32
    relative: np.float32
    misfits: np.ndarray
    thermal_dbm: np.float32
    first_thermal: float
    fading: np.float32
    state: Scalars

    @staticmethod
    def new(
        problem: Problem, probes: ProbeSet, count: int, tuned: Constants
    ) -> "MeasurementHistory":
        model, misfits_db = (
            ObservationModel.of(problem),
            np.full(probes.gains.shape[1], tuned.misfit_db),
        )
        if problem.measured_probes:
            misfits_db[problem.arms :] = tuned.measured_probe_misfit_db
        return MeasurementHistory(
            gains=constant(probes.gains.T, np.uint32),
            entries=np.zeros(min(problem.horizon, _MOST_ENTRIES), _ENTRY).view(np.recarray),
            looked_up=aligned(np.zeros((PATHS, count)), np.uint32),
            signals=aligned(np.zeros(count)),
            noises=aligned(np.zeros(count)),
            exponent=np.float32(1 / (1 + min(problem.added_noise_db, 10.0) ** 2)),
            relative=model.relative,
            misfits=constant(np.asarray(relative_variance(misfits_db**2))),
            thermal_dbm=np.float32(model.thermal_dbm),
            first_thermal=0.0 if problem.thermal_dbm is None else 10 ** (-tuned.first_snr_db / 10),
            fading=np.float32(tuned.fading),
            state=scalars(opened=0, used=0, unit_dbm=np.float32(0), thermal=np.float32(0)),
        )

    def clear(self) -> None:
        state = self.state
        state.opened, state.used = 0, 0
        state.unit_dbm, state.thermal = UNKNOWN_DBM, self.first_thermal

    def add(self, arm: int, reading_dbm: np.float32, detected: bool) -> bool:
        """Gives whether it only appended an entry, so that the others' likelihoods still hold."""
        state, entries, place = self.state, self.entries, 0
        before, rebased = state.used, state.used == 0 or reading_dbm > state.unit_dbm + _HEADROOM_DB
        if rebased:
            state.unit_dbm = reading_dbm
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
        state.thermal = linear(self.thermal_dbm - state.unit_dbm)
        for place in range(state.used):
            entries[place].power = linear(entries[place].mean_dbm - state.unit_dbm)
        return state.used > before and not rebased

    @bulky_kernel
    def add_log_likelihood(
        self, logs: np.ndarray, directions: np.ndarray, powers: np.ndarray, first: int
    ) -> None:
        """Of the entries from `first` on, for particles as `ParticleFilter.unpack` left them."""
        signals, noises = self.signals, self.noises
        for place in range(first, self.state.used):
            entry, thermal = self.entries[place], self.state.thermal
            power, count, misfit = entry.power, entry.count, self.misfits[entry.arm]
            self.predict(entry.arm, directions, powers)
            if entry.detected:
                # In a mean of readings, most of the thermal noise is a known power.
                lift, relative = thermal - thermal / count, self.relative / count + misfit
                thermal -= lift
                for each in range(len(logs)):
                    signal, noise = signals[each] + lift, noises[each] + thermal
                    logs[each] += rician_log_likelihood(power, signal, noise, relative)
            else:
                least, relative = -count * _MOST_LOG_UNDETECTED, self.relative + misfit
                for each in range(len(logs)):
                    signal, noise = signals[each], noises[each] + thermal
                    logs[each] += max(rician_log_undetected(power, signal, noise, relative), least)

    @bulky_kernel
    def predict(self, arm: int, directions: np.ndarray, powers: np.ndarray) -> None:
        """Fill `signals` and `noises`, without thermal noise."""
        gains, looked_up, fading = self.gains[arm], self.looked_up, self.fading
        # Looking up has a loop of its own, so that the next vectorises. In fours it is quickest.
        for start in range(0, len(self.signals), 4):
            for step in range(4):
                at = np.uint64(start + step)
                looked_up[0, at] = gains[directions[0, at]]
                looked_up[1, at] = gains[directions[1, at]]
        for each in range(len(self.signals)):
            one, other = looked_up[0, each], looked_up[1, each]
            main, second = powers[0, each] * gain_in(one), powers[1, each] * gain_in(other)
            spread = powers[0, each] * spread_in(one) + powers[1, each] * spread_in(other)
            noise = min(main, second) + powers[2, each] + powers[3, each] * spread
            self.signals[each] = max(main, second) + (noise - fading * noise)
            self.noises[each] = fading * noise


@kernel
def linear(level_db: np.float32) -> np.float32:
    return fast_exp(LOG_PER_DB * min(max(level_db, -_RANGE_DB), _RANGE_DB))
