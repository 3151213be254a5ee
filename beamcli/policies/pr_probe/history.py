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

from beamcli.kernels.compiler import kernel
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
from beamcli.policies.pr_probe.particle_prior import PATHS, UNKNOWN_DBM
from beamcli.policies.pr_probe.probe_set import ProbeSet, gain_in, spread_in

_MOST_ENTRIES = 256
# Products of powers within this range of the unit still fit a float32.
_RANGE_DB = np.float32(70)
_ENTRY = np.dtype(
    [("arm", int), ("detected", bool), ("count", "f4"), ("mean_dbm", "f4"), ("power", "f4")],
    align=True,
)


class MeasurementHistory(NamedTuple):
    """Readings of one probe share an entry. If there is no room, the oldest entry goes.

    Linear powers are in units of `state.unit_dbm`, the episode's loudest reading.

    gains: (probes, directions), the `ProbeSet`'s.
    looked_up: (PATHS, particles), room for one probe's gains.
    exponent: an entry's mean is of the powers to this exponent. It is 1 for thermal noise, and
        tends to 0, a mean in dB, as the noise in dB grows.
    relative: the receiver's noise in dB, as a share of a power.
    misfits: (probes,), the model's error in dB, likewise.
    first_thermal: the noise assumed before any reading, as a share of the main path.
    """

    gains: np.ndarray
    entries: np.ndarray
    looked_up: np.ndarray
    exponent: np.float32
    relative: np.float32
    misfits: np.ndarray
    thermal_dbm: np.float32
    first_thermal: float
    tuned: Scalars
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
            exponent=np.float32(1 / (1 + min(problem.added_noise_db, 10.0) ** 2)),
            relative=model.relative,
            misfits=constant(np.asarray(relative_variance(misfits_db**2))),
            thermal_dbm=np.float32(model.thermal_dbm),
            first_thermal=0.0 if problem.thermal_dbm is None else 10 ** (-tuned.first_snr_db / 10),
            tuned=tuned.record(),
            state=scalars(opened=0, used=0, unit_dbm=np.float32(0), thermal=np.float32(0)),
        )

    def clear(self) -> None:
        state = self.state
        state.opened, state.used = 0, 0
        state.unit_dbm, state.thermal = UNKNOWN_DBM, self.first_thermal

    def add(self, arm: int, reading_dbm: np.float32, detected: bool) -> None:
        state, entries, place = self.state, self.entries, 0
        if state.opened == 0 or reading_dbm > state.unit_dbm:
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

    def add_log_likelihood(
        self, logs: np.ndarray, directions: np.ndarray, powers: np.ndarray
    ) -> None:
        """`directions` and `powers` are as `ParticleFilter.unpack` leaves them."""
        looked_up, fading = self.looked_up, self.tuned.fading
        for place in range(self.state.used):
            entry, thermal = self.entries[place], self.state.thermal
            gains, power, count = self.gains[entry.arm], entry.power, entry.count
            misfit = self.misfits[entry.arm]
            # Looking up has a loop of its own, so that the others vectorise.
            for path in range(PATHS):
                for each in range(len(logs)):
                    looked_up[path, each] = gains[directions[path, each]]
            if entry.detected:
                # In a mean of readings, most of the thermal noise is a known power.
                lift, relative = thermal - thermal / count, self.relative / count + misfit
                thermal -= lift
                for each in range(len(logs)):
                    signal, noise = signal_and_noise(looked_up, powers, each, fading)
                    logs[each] += rician_log_likelihood(
                        power, signal + lift, noise + thermal, relative
                    )
            else:
                least, relative = (
                    -count * self.tuned.most_log_undetected,
                    self.relative + misfit,
                )
                for each in range(len(logs)):
                    signal, noise = signal_and_noise(looked_up, powers, each, fading)
                    log = rician_log_undetected(power, signal, noise + thermal, relative)
                    logs[each] += max(log, least)


@kernel
def signal_and_noise(
    gains: np.ndarray, powers: np.ndarray, each: int, fading: np.float32
) -> tuple[np.float32, np.float32]:
    """Of one particle, without thermal noise. Only a share `fading` of the noise is noise."""
    main, second = (
        powers[0, each] * gain_in(gains[0, each]),
        powers[1, each] * gain_in(gains[1, each]),
    )
    spread = powers[0, each] * spread_in(gains[0, each]) + powers[1, each] * spread_in(
        gains[1, each]
    )
    noise = min(main, second) + powers[2, each] + powers[3, each] * spread
    return max(main, second) + (noise - fading * noise), fading * noise


@kernel
def linear(level_db: np.float32) -> np.float32:
    return fast_exp(LOG_PER_DB * min(max(level_db, -_RANGE_DB), _RANGE_DB))
