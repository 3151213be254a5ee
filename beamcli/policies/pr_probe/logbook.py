"""An episode's readings, laid out so that a channel is tested against 16 of them at once."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import summing_kernel
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.contract import Problem
from beamcli.policies.models.rician import log_likelihood, relative_variance, thermal_mw
from beamcli.policies.pr_probe.channel_prior import DIFFUSE, FIT, FLOOR, PEAK
from beamcli.policies.pr_probe.repertoire import Repertoire

_LANES = 16
_MOST_ENTRIES = 256
_HEARD, _COUNT, _DETECTED = range(3)
_MISFIT_DB, _MEASURED_MISFIT_DB = 1.1, 0.7
_FADING, _MEASURED_FADING = 1.0, 0.1
# Products of powers down to this share of the unit still fit a float32.
_FAINTEST = 1e-9


class Logbook(NamedTuple):
    """Readings of one probe share an entry. If there is no room, the oldest entry goes.

    Powers are linear, and `now.unit_dbm` is their unit: the episode's loudest reading.

    gains: (blocks, directions, 16), the repertoire's column of each entry.
    entries: (blocks, 3, 16), the mean power heard, how many readings, and whether detected.
    exponent: that mean is of the powers to this exponent. It is 1 for thermal noise, and tends
        to 0, a mean in dB, as the noise in dB grows.
    fading: the share of the other paths' power that interferes, and does not just add.
    """

    gains: np.ndarray
    entries: np.ndarray
    keys: np.ndarray
    thermal_mw: float
    exponent: float
    relative: np.float32
    fading: np.float32
    now: Scalars

    @staticmethod
    def new(problem: Problem, repertoire: Repertoire) -> "Logbook":
        blocks, measured = -(-min(problem.horizon, _MOST_ENTRIES) // _LANES), repertoire.measured
        return Logbook(
            aligned(np.zeros((blocks, len(repertoire.gains), _LANES))),
            aligned(np.zeros((blocks, 3, _LANES))),
            np.zeros(blocks * _LANES, np.int64),
            thermal_mw(problem),
            1 / (1 + min(problem.added_noise_db, 10.0) ** 2),
            np.float32(relative_variance(problem, _MEASURED_MISFIT_DB if measured else _MISFIT_DB)),
            np.float32(_MEASURED_FADING if measured else _FADING),
            scalars(opened=0, unit_dbm=0.0, thermal=np.float32(0)),
        )

    def clear(self) -> None:
        self.now.opened = 0
        self.entries[:, _HEARD] = 1
        self.entries[:, _COUNT] = 0

    def rebase(self, reading_dbm: float) -> float:
        """Make this reading the unit if it is the loudest. Gives the factor on every power."""
        now, factor = self.now, 1.0
        if now.opened == 0 or reading_dbm > now.unit_dbm:
            if now.opened:
                factor = max(10 ** ((now.unit_dbm - reading_dbm) / 10), _FAINTEST)
            now.unit_dbm = reading_dbm
            now.thermal = min(self.thermal_mw / 10 ** (reading_dbm / 10), 1 / _FAINTEST)
            for entry in range(self.used()):
                heard = self.entries[entry // _LANES, _HEARD]
                heard[entry % _LANES] = max(factor * heard[entry % _LANES], _FAINTEST)
        return factor

    def add(self, arm: int, reading_dbm: float, detected: bool, gains: np.ndarray) -> float:
        """Enter a reading of the probe whose column is `gains`. Gives it as a linear power."""
        now, key, entry = self.now, 2 * arm + detected, 0
        while entry < self.used() and self.keys[entry] != key:
            entry += 1
        is_new = entry == self.used()
        block, lane = divmod(now.opened % len(self.keys) if is_new else entry, _LANES)
        entries = self.entries[block]
        if is_new:
            now.opened += 1
            self.keys[block * _LANES + lane] = key
            entries[_COUNT, lane], entries[_DETECTED, lane] = 0, detected
            for direction in range(len(gains)):
                self.gains[block, direction, lane] = gains[direction]
        heard = max(10 ** ((reading_dbm - now.unit_dbm) / 10), _FAINTEST)
        whole = (
            entries[_COUNT, lane] * entries[_HEARD, lane] ** self.exponent + heard**self.exponent
        )
        entries[_COUNT, lane] += 1
        entries[_HEARD, lane] = (whole / entries[_COUNT, lane]) ** (1 / self.exponent)
        return heard

    def used(self) -> int:
        return min(self.now.opened, len(self.keys))

    def blocks(self) -> int:
        return (self.used() + _LANES - 1) // _LANES

    @summing_kernel
    def weigh(self, channels: np.ndarray) -> None:
        """Fill in row FIT.

        In each probe the loudest path is the signal. The others, at unknown phases, are noise.
        Unlike thermal noise they are the same in each reading, so repeats do not average them out.
        """
        channels[FIT] = 0
        thermal, relative, fading = self.now.thermal, self.relative, self.fading
        for block in range(self.blocks()):
            gains, entries = self.gains[block], self.entries[block]
            for each in range(channels.shape[1]):
                peak, fit = channels[PEAK, each], np.float32(0)
                diffuse, floor = peak * channels[DIFFUSE, each], peak * channels[FLOOR, each]
                for lane in range(_LANES):
                    first = peak * gains[np.uint32(channels[0, each]), lane]
                    second = channels[PEAK + 1, each] * gains[np.uint32(channels[1, each]), lane]
                    third = channels[PEAK + 2, each] * gains[np.uint32(channels[2, each]), lane]
                    whole, count = first + second + third, entries[_COUNT, lane]
                    others = fading * max(whole - max(first, second, third), np.float32(0))
                    fit += count * log_likelihood(
                        entries[_HEARD, lane],
                        whole - others + floor,
                        thermal + max(count, np.float32(1)) * (diffuse + others),
                        relative,
                        entries[_DETECTED, lane] > 0,
                    )
                channels[FIT, each] += fit
