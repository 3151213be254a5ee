"""An episode's readings, and how well each channel of the posterior fits them."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.contract import Problem
from beamcli.policies.inference.rician import log_likelihood, relative_variance, thermal_mw
from beamcli.policies.pr_probe.channel_prior import DIFFUSE, FLOOR, LOG_LIKELIHOOD, PATHS, PEAK
from beamcli.policies.pr_probe.probe_set import ProbeSet

_MOST_ENTRIES = 256
_MISFIT_DB, _MEASURED_MISFIT_DB = 1.1, 0.7
_FADING, _MEASURED_FADING = 1.0, 0.1
# Products of powers down to this share of the unit still fit a float32.
_FAINTEST = 1e-9


class MeasurementHistory(NamedTuple):
    """Readings of one probe share an entry. If there is no room, the oldest entry goes.

    Powers are linear, and `state.unit_dbm` is their unit: the episode's loudest reading.

    gains: (entries, directions), the probe_set's column of each entry.
    keys: (entries,), twice the probe, plus 1 if it was detected.
    measured_power, counts: (entries,), the mean power measured_power, and of how many readings.
    exponent: that mean is of the powers to this exponent. It is 1 for thermal noise, and tends
        to 0, a mean in dB, as the noise in dB grows.
    directions, looked_up: (paths * channels,), room for each path's row and its gain in an entry.
    fading: the share of the other paths' power that interferes, and does not just add.
    """

    gains: np.ndarray
    keys: np.ndarray
    measured_power: np.ndarray
    counts: np.ndarray
    directions: np.ndarray
    looked_up: np.ndarray
    thermal_mw: float
    exponent: float
    relative: np.float32
    fading: np.float32
    state: Scalars

    @staticmethod
    def new(problem: Problem, probe_set: ProbeSet, channels: int) -> "MeasurementHistory":
        entries, measured = min(problem.horizon, _MOST_ENTRIES), probe_set.measured
        return MeasurementHistory(
            aligned(np.zeros((entries, len(probe_set.gains)))),
            np.zeros(entries, np.int64),
            aligned(np.zeros(entries)),
            aligned(np.zeros(entries)),
            np.zeros(PATHS * channels, np.uint32),
            aligned(np.zeros(PATHS * channels)),
            thermal_mw(problem),
            1 / (1 + min(problem.added_noise_db, 10.0) ** 2),
            np.float32(relative_variance(problem, _MEASURED_MISFIT_DB if measured else _MISFIT_DB)),
            np.float32(_MEASURED_FADING if measured else _FADING),
            scalars(opened=0, unit_dbm=0.0, thermal=np.float32(0)),
        )

    def clear(self) -> None:
        self.state.opened = 0

    def rebase(self, reading_dbm: float) -> float:
        """Make this reading the unit if it is the loudest. Gives the factor on every power."""
        state, factor = self.state, 1.0
        if state.opened == 0 or reading_dbm > state.unit_dbm:
            if state.opened:
                factor = max(10 ** ((state.unit_dbm - reading_dbm) / 10), _FAINTEST)
            state.unit_dbm = reading_dbm
            state.thermal = min(self.thermal_mw / 10 ** (reading_dbm / 10), 1 / _FAINTEST)
            for entry in range(self.used()):
                self.measured_power[entry] = max(factor * self.measured_power[entry], _FAINTEST)
        return factor

    def add(self, arm: int, reading_dbm: float, detected: bool, gains: np.ndarray) -> float:
        """Enter a reading of the probe whose column is `gains`. Gives it as a linear power."""
        state, key, entry = self.state, 2 * arm + detected, 0
        while entry < self.used() and self.keys[entry] != key:
            entry += 1
        if entry == self.used():
            entry = state.opened % len(self.keys)
            state.opened += 1
            self.keys[entry], self.measured_power[entry], self.counts[entry] = key, 1, 0
            for direction in range(len(gains)):
                self.gains[entry, direction] = gains[direction]
        measured_power = max(10 ** ((reading_dbm - state.unit_dbm) / 10), _FAINTEST)
        whole = (
            self.counts[entry] * self.measured_power[entry] ** self.exponent
            + measured_power**self.exponent
        )
        self.counts[entry] += 1
        self.measured_power[entry] = (whole / self.counts[entry]) ** (1 / self.exponent)
        return measured_power

    def used(self) -> int:
        return min(self.state.opened, len(self.keys))

    def log_likelihood(self, channels: np.ndarray) -> None:
        """Fill in row LOG_LIKELIHOOD.

        In each probe the loudest path is the signal. The others, at unknown phases, are noise.
        Unlike thermal noise they are the same in each reading, so repeats do not average them out.
        """
        channels[LOG_LIKELIHOOD] = 0
        thermal, relative, fading = self.state.thermal, self.relative, self.fading
        directions, looked_up, size = self.directions, self.looked_up, channels.shape[1]
        for path in range(PATHS):
            for each in range(size):
                directions[np.uint64(path * size + each)] = np.int32(channels[path, each])
        firsts, seconds, thirds = looked_up, looked_up[size:], looked_up[2 * size :]
        for entry in range(self.used()):
            # Looking up has a loop of its own, so that the other one vectorises.
            for place in range(len(directions)):
                looked_up[place] = self.gains[entry, directions[place]]
            measured_power, count, detected = (
                self.measured_power[entry],
                self.counts[entry],
                self.keys[entry] % 2 > 0,
            )
            for each in range(size):
                peak = channels[PEAK, each]
                first = peak * firsts[each]
                second = channels[PEAK + 1, each] * seconds[each]
                third = channels[PEAK + 2, each] * thirds[each]
                whole = first + second + third
                others = fading * max(whole - max(first, second, third), np.float32(0))
                signal = whole - others + peak * channels[FLOOR, each]
                noise = thermal + count * (peak * channels[DIFFUSE, each] + others)
                fit = log_likelihood(measured_power, signal, noise, relative, detected)
                channels[LOG_LIKELIHOOD, each] += count * fit
