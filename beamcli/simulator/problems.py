"""Makes the `Problem` that a policy is given, both for runs and for `LivePolicy`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache, CacheSummary
from beamcli.dataset.prior import Prior
from beamcli.policies.contract import Problem, Station, TrainingSet
from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.radio.codebook import Codebook
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import scaled_best_dbm, told_of_receiver
from beamcli.simulator.set_b import with_set_b
from beamcli.simulator.tasks.task import Task


class Radio(NamedTuple):
    """The fields of a `Problem` that describe one station's beams."""

    codebook: Codebook | None = None
    user_codebook: Codebook | None = None
    user_beams: int = 1
    probing_codebook: Codebook | None = None
    measured_probes: int = 0
    phase_bits: int | None = None

    @staticmethod
    def of_cache(cache: Cache, station: int) -> "Radio":
        codebook, probes, data = cache.codebook_of(station), cache.probing_codebook, cache.summary
        return Radio(
            codebook,
            cache.user_codebook,
            data.user_beams,
            codebook and probes and replace(probes, array=codebook.array),
            data.probing_beams,
            data.settings.get("phase_bits"),
        )

    def calibrated(self, element_gains: np.ndarray | None) -> "Radio":
        codebook, probes = self.codebook, self.probing_codebook
        return self._replace(
            codebook=codebook and codebook.with_element_gains(element_gains),
            probing_codebook=probes and probes.with_element_gains(element_gains),
        )


def make_problem(task: type[Task], settings: RunSettings, radio: Radio, **fields: Any) -> Problem:
    """Return the `Problem` of a task on this radio. `fields` sets or overrides other fields."""
    told = task.told(settings) | told_of_receiver(settings) | fields
    if not told["probing"]:
        radio = radio._replace(probing_codebook=None, measured_probes=0)
    return with_set_b(Problem(**radio._asdict(), **told), settings)


def stations_of(data: CacheSummary) -> tuple[Station, ...]:
    places: Any = zip(data.station_positions_m, data.station_rotations_deg, strict=True)
    return tuple(
        Station(name, place_m and np.array(place_m), tuple(rotation_deg))
        for name, (place_m, rotation_deg) in zip(data.stations, places, strict=True)
    )


def training_set(
    prior: Prior, settings: RunSettings, routes_dbm: tuple[np.ndarray, ...] = ()
) -> TrainingSet:
    """Return the training set, with its powers shifted to the run's transmit power or SNR."""
    shifts_db = scaled_best_dbm(settings) - prior.rewards_dbm.max(axis=1, keepdims=True)
    shifts_db[np.isnan(shifts_db)] = settings.transmit_dbm - TRANSMIT_DBM
    return TrainingSet(
        rewards_dbm=prior.rewards_dbm + shifts_db,
        stations=prior.stations,
        positions_m=prior.positions_m,
        channels=None if prior.channels is None else prior.channels * 10 ** (shifts_db / 20),
        probes_dbm=None if prior.probes_dbm is None else prior.probes_dbm + shifts_db,
        passes=prior.passes,
        routes_dbm=routes_dbm,
        record=prior.record,
    )
