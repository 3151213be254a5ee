"""The receiver: how a true power becomes a reading, and a true position a reported one."""

import math
from typing import Any, NamedTuple

import numpy as np

from beamcli.dataset.prior import Prior
from beamcli.kernels.random import NOISE, POSITION, THERMAL, Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.settings.running import RunSettings

_LOG_PER_DB = math.log(10) / 10


class Receiver(NamedTuple):
    """With S the received power in mW, a reading is

        10 log10((sqrt(S) + x)^2 + y^2 + floor) + z,

    rounded to `step_db`. x and y are thermal noise, and z is Gaussian noise in dB. All three are
    drawn for the whole episode beforehand, so that every policy meets the same noise.

    best_dbm: the level to which each link's best beam is scaled, or NaN for no scaling.
    exact_in_db: whether a reading is just the reward plus z.
    thermal: (2 * steps,), x and y of each step in turn; empty without thermal noise.
    `state.shift_db` turns this episode's stored rewards into received powers.
    """

    noise_db: float
    thermal_root_mw: float
    floor_mw: float
    step_db: float
    detect_dbm: float
    best_dbm: float
    position_error_m: float
    exact_in_db: bool
    random: Stream
    gaussian_db: np.ndarray
    thermal: np.ndarray
    position_errors_m: np.ndarray
    state: Scalars

    @staticmethod
    def new(settings: RunSettings, steps: int) -> "Receiver":
        thermal_mw, floor_mw = (
            _milliwatts(settings.thermal_dbm),
            _milliwatts(settings.noise_floor_dbm),
        )
        return Receiver(
            float(settings.noise_db),
            math.sqrt(thermal_mw / 2),
            floor_mw,
            float(settings.report_step_db),
            -math.inf if settings.detect_dbm is None else float(settings.detect_dbm),
            scaled_best_dbm(settings),
            float(settings.position_error_m or 0),
            not (thermal_mw or floor_mw or settings.report_step_db),
            Stream.new(),
            aligned(np.zeros(steps), float),
            aligned(np.zeros(2 * steps if thermal_mw else 0), float),
            np.zeros(0 if settings.position_error_m is None else 3),
            scalars(shift_db=settings.transmit_dbm - TRANSMIT_DBM),
        )

    def start(self, key: np.uint64, repeat: int) -> None:
        """Draw an episode's noise, and the error of its positions."""
        self.draw(self.gaussian_db, self.noise_db, key, repeat, NOISE)
        self.draw(self.thermal, self.thermal_root_mw, key, repeat, THERMAL)
        self.draw(self.position_errors_m, self.position_error_m, key, repeat, POSITION)

    def draw(
        self, values: np.ndarray, deviation: float, key: np.uint64, repeat: int, purpose: int
    ) -> None:
        if deviation > 0:
            self.random.restart(key, repeat, purpose)
            self.random.fill_normal(values, deviation)

    def scale_to(self, best_reward_dbm: float) -> None:
        """Under --snr-db, put a beam that pays this much at that SNR."""
        if not math.isnan(self.best_dbm):
            self.state.shift_db = self.best_dbm - best_reward_dbm

    def read(self, step: int, reward_dbm: float) -> tuple[float, bool]:
        """The reading and whether it was detected. If it was not, it is the threshold."""
        reading_dbm = reward_dbm + self.state.shift_db
        if self.exact_in_db:
            reading_dbm += self.gaussian_db[step]
        else:
            reading_dbm = self.through_hardware(step, reading_dbm)
        return max(reading_dbm, self.detect_dbm), reading_dbm >= self.detect_dbm

    def through_hardware(self, step: int, received_dbm: float) -> float:
        if len(self.thermal) or self.floor_mw:
            real, imaginary = math.exp(received_dbm * (_LOG_PER_DB / 2)), 0.0
            if len(self.thermal):
                real, imaginary = real + self.thermal[2 * step], self.thermal[2 * step + 1]
            power_mw = real * real + imaginary * imaginary + self.floor_mw
            received_dbm = math.log(power_mw) / _LOG_PER_DB
        reading_dbm = received_dbm + self.gaussian_db[step]
        return self.step_db * np.rint(reading_dbm / self.step_db) if self.step_db else reading_dbm


def scaled_best_dbm(settings: RunSettings) -> float:
    """The power of each link's best beam under --snr-db, and otherwise NaN."""
    if settings.snr_db is None or settings.thermal_dbm is None:
        return math.nan
    return settings.thermal_dbm + settings.snr_db


def _milliwatts(power_dbm: float | None) -> float:
    return 0.0 if power_dbm is None else 10 ** (power_dbm / 10)


def told_of_receiver(settings: RunSettings) -> dict[str, Any]:
    """The fields of a `Problem` that come from the settings."""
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


def told_of_prior(prior: Prior, settings: RunSettings) -> dict[str, Any]:
    """The fields of a `Problem` that hold a prior, as this receiver would get its links."""
    shifts_db = scaled_best_dbm(settings) - prior.rewards_dbm.max(axis=1, keepdims=True)
    shifts_db[np.isnan(shifts_db)] = settings.transmit_dbm - TRANSMIT_DBM
    channels = None if prior.channels is None else prior.channels * 10 ** (shifts_db / 20)
    return {
        "prior_dbm": prior.rewards_dbm + shifts_db,
        "prior_probes_dbm": None if prior.probes_dbm is None else prior.probes_dbm + shifts_db,
        "prior_record": prior.record,
        "prior_passes": prior.passes,
        "prior_positions_m": prior.positions_m,
        "prior_stations": prior.stations,
        "prior_channels": channels,
    }
