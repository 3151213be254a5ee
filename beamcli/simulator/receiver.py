"""The receiver: how a true power becomes a reading, and a true position a reported one."""

import math
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.random import NOISE, POSITION, THERMAL, Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.settings.running import RunSettings
from beamcli.simulator.impairments import Impaired, Unimpaired

_LOG_PER_DB = math.log(10) / 10


class Receiver(NamedTuple):
    """Turns a true RSRP into a reading. With S the received power in mW, the reading is

        10 log10((sqrt(S) + x)^2 + y^2 + floor) + z,

    rounded to `step_db`. Here x and y are thermal noise, and z is Gaussian noise in dB. They are
    drawn for the whole episode beforehand, so that every policy meets the same noise.

    thermal_root_mw: the standard deviation of x and of y, in sqrt(mW).
    best_dbm: the power to which each link's best beam is scaled, or NaN for no scaling.
    exact_in_db: whether a reading is only the received power plus z.
    readings: the most readings that a policy takes in an episode.
    gaussian_db: the noise z in dB, for each reading of the episode.
    thermal: x and y of reading i, at 2i and 2i + 1. It is empty without thermal noise.
    state.shift_db: what is added to the cache's RSRP to give this episode's received power.
    """

    noise_db: float
    thermal_root_mw: float
    floor_mw: float
    step_db: float
    detect_dbm: float
    best_dbm: float
    position_error_m: float
    exact_in_db: bool
    readings: int
    impairment: Impaired | Unimpaired
    random: Stream
    gaussian_db: np.ndarray
    thermal: np.ndarray
    position_errors_m: np.ndarray
    state: Scalars

    @staticmethod
    def new(
        settings: RunSettings,
        readings: int,
        swept_beams: int = 0,
        impairment: Impaired | None = None,
    ) -> "Receiver":
        """Return a receiver with room for `readings` readings, or for a sweep of `swept_beams`."""
        steps = max(readings, swept_beams)
        thermal_mw = _milliwatts(settings.thermal_dbm)
        floor_mw = _milliwatts(settings.noise_floor_dbm)
        shift_db = settings.transmit_dbm - TRANSMIT_DBM
        return Receiver(
            noise_db=float(settings.noise_db),
            thermal_root_mw=math.sqrt(thermal_mw / 2),
            floor_mw=floor_mw,
            step_db=float(settings.report_step_db),
            detect_dbm=-math.inf if settings.detect_dbm is None else float(settings.detect_dbm),
            best_dbm=scaled_best_dbm(settings),
            position_error_m=float(settings.position_error_m or 0),
            exact_in_db=not (thermal_mw or floor_mw or settings.report_step_db),
            readings=readings,
            impairment=impairment or Unimpaired(),
            random=Stream.new(),
            gaussian_db=aligned(np.zeros(steps), float),
            thermal=aligned(np.zeros(2 * steps if thermal_mw else 0), float),
            position_errors_m=np.zeros(0 if settings.position_error_m is None else 3),
            state=scalars(shift_db=shift_db, key=np.uint64(0), repetition=0),
        )

    def start(self, key: np.uint64, repeat: int) -> None:
        """Draw an episode's noise, and the error of its positions."""
        self.state.key, self.state.repetition = key, repeat
        self.draw(self.position_errors_m, self.position_error_m, POSITION)
        self.rewind(self.readings)

    def rewind(self, readings: int) -> None:
        """Go back to the episode's first reading, and draw the noise of `readings` readings."""
        self.draw(self.gaussian_db[:readings], self.noise_db, NOISE)
        self.draw(self.thermal[: 2 * readings], self.thermal_root_mw, THERMAL)
        self.impairment.start(self.state.key, self.state.repetition)

    def draw(self, values: np.ndarray, deviation: float, purpose: int) -> None:
        if deviation > 0:
            self.random.restart(self.state.key, self.state.repetition, purpose)
            self.random.fill_normal(values, deviation)

    def scale_to(self, best_reward_dbm: float) -> None:
        """Under --snr-db, shift the link's powers so that `best_reward_dbm` has that SNR."""
        if not math.isnan(self.best_dbm):
            self.state.shift_db = self.best_dbm - best_reward_dbm

    def read(
        self, reading: int, reward_dbm: float, arm: int = 0, step: int = 0
    ) -> tuple[float, bool]:
        """Return a noisy reading in dBm of the true RSRP `reward_dbm`, and whether it is detected.

        `reading` counts the episode's readings. An undetected reading is given as `detect_dbm`.
        """
        power_dbm = self.impairment.apply(reading, arm, step, reward_dbm + self.state.shift_db)
        if self.exact_in_db:
            reading_dbm = power_dbm + self.gaussian_db[reading]
        else:
            reading_dbm = self.through_hardware(reading, power_dbm)
        return max(reading_dbm, self.detect_dbm), reading_dbm >= self.detect_dbm

    def through_hardware(self, reading: int, power_dbm: float) -> float:
        """Return the reading of `power_dbm` with thermal noise, floor, noise in dB and rounding."""
        if len(self.thermal) or self.floor_mw:
            real, imaginary = math.exp(power_dbm * (_LOG_PER_DB / 2)), 0.0
            if len(self.thermal):
                real, imaginary = real + self.thermal[2 * reading], self.thermal[2 * reading + 1]
            power_mw = real * real + imaginary * imaginary + self.floor_mw
            power_dbm = math.log(power_mw) / _LOG_PER_DB
        reading_dbm = power_dbm + self.gaussian_db[reading]
        return self.step_db * np.rint(reading_dbm / self.step_db) if self.step_db else reading_dbm


def scaled_best_dbm(settings: RunSettings) -> float:
    """The power of each link's best beam under --snr-db, and otherwise NaN."""
    if settings.snr_db is None or settings.thermal_dbm is None:
        return math.nan
    return settings.thermal_dbm + settings.snr_db


def _milliwatts(power_dbm: float | None) -> float:
    return 0.0 if power_dbm is None else 10 ** (power_dbm / 10)


def told_of_receiver(settings: RunSettings) -> dict[str, Any]:
    """The fields of a `Problem` that describe the receiver and its reports."""
    as_given = (
        *("thermal_dbm", "snr_db", "report_step_db", "detect_dbm"),
        *("position_error_m", "switch_cost_db", "noise_floor_dbm", "report_top"),
    )
    return {
        "rounds": settings.round_sizes,
        "noise_db": settings.told_noise_db,
        "added_noise_db": settings.told_added_noise_db,
        **{name: getattr(settings, name) for name in as_given},
    }
