"""Measured beam sweeps: from the readings of any layout to rewards in dBm."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, MAX_LINKS, check_limit
from beamcli.readers.measured.mistakes import check_not_linear
from beamcli.readers.measured.positions import FARTHEST_M, if_given
from beamcli.readers.measured.stations import number_stations, number_users
from beamcli.readers.measured.units import MAX_DECIBELS, is_linear
from beamcli.settings.reading import ReadingSettings

# The threshold of detection lies this far under all but the weakest thousandth of the readings.
DETECT_MARGIN_DB = 1.0
# The reward of an undetected beam lies this far under the threshold, beyond the reach of noise.
UNDETECTED_DEPTH_DB = 10.0


@dataclass(frozen=True)
class Readings:
    """Every sweep of a source as it was written, with NaN for what is missing.

    label: names the source in messages.
    values: float64 (sweeps, beams, user beams).
    beam_ids: (beams,), the source's own numbers for the beams, ascending.
    position_m: (sweeps, 3). pass_index: (sweeps,).
    station: text (sweeps,).
    place: text (sweeps, clues), each column a way to tell which sweeps share a place, best first.
    """

    label: str
    name: str
    format: str
    values: np.ndarray
    stated_unit: str = ""
    beam_ids: np.ndarray | None = None
    position_m: np.ndarray | None = None
    pass_index: np.ndarray | None = None
    station: np.ndarray | None = None
    place: np.ndarray | None = None


class Sweeps(NamedTuple):
    """Every sweep of a source, by station and then in the order of its route.

    digest: a hash of the arrays, so it is the same in every layout.
    station: (sweeps,), an index into `stations`.
    places: `user`, and `position_m` and `pass_index` if known. One place has one `user` for all
    stations. With a single station, that is the sweep's number in the source, from 0.
    rewards_dbm: float32 (sweeps, beams, user beams), finite in every sweep without a fault.
    faults: masks of the sweeps that cannot be used, by cause.
    detect_dbm: if a beam was not detected, the level under which that happens.
    """

    digest: str
    stations: list[str]
    station: np.ndarray
    places: dict[str, np.ndarray]
    rewards_dbm: np.ndarray
    faults: dict[str, np.ndarray]
    detect_dbm: float | None


def sweeps_of(readings: Readings, settings: ReadingSettings) -> Sweeps:
    """A linear power p becomes 10 log10(p) dBm. A missing reading or no power is not detected."""
    label, (count, beams, user_beams) = readings.label, readings.values.shape
    check_limit(f"Sweeps in {label}", count, MAX_LINKS)
    check_limit(f"Beams in {label}", beams * user_beams, MAX_BEAMS)
    if beams * user_beams < 2:
        raise BeamcliError(
            f"{label} has one reading in each sweep, and one beam is no choice. "
            "Give a row for each sweep, and a column for each beam."
        )
    rewards_dbm, faults = _in_dbm(readings, settings)
    places = _places(readings, faults)
    usable = ~np.any([*faults.values()], axis=0)
    if not usable.any():
        raise BeamcliError(f"{label}: every sweep with readings lacks its position or its pass.")

    detected, detect_dbm = np.isfinite(rewards_dbm), settings.detect_dbm
    if detect_dbm is None and not detected[usable].all():
        strays = max(min(2, detected.sum() // 10), detected.sum() // 1000)
        weakest_dbm = np.sort(rewards_dbm[detected])[: strays + 1]
        detect_dbm = float(np.floor(weakest_dbm[-1])) - DETECT_MARGIN_DB
    if detect_dbm is not None:
        rewards_dbm = np.fmax(rewards_dbm, detect_dbm - UNDETECTED_DEPTH_DB)

    stations, station = number_stations(readings.station, count, label)
    user = number_users(station, readings.place, places, label)
    order = np.lexsort([user, station])
    places = {"user": user} | places
    digest = hashlib.sha256(str([stations, rewards_dbm.shape, list(places)]).encode())
    for values in (station, rewards_dbm, *places.values()):
        digest.update(values[usable].tobytes())
    return Sweeps(
        digest.hexdigest(),
        stations,
        station[order],
        {name: values[order] for name, values in places.items()},
        rewards_dbm[order],
        {cause: applies[order] for cause, applies in faults.items()},
        detect_dbm,
    )


def _in_dbm(
    readings: Readings, settings: ReadingSettings
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The readings as float32 dBm, not finite where a beam was not detected; and the faults."""
    label, values = readings.label, readings.values
    if settings.undetected not in (None, "none"):
        try:
            values = np.where(
                np.isclose(values, float(settings.undetected), 1e-6, 0), np.nan, values
            )
        except ValueError:
            raise BeamcliError("--undetected must be a number, or `none`.") from None
    linear = is_linear(
        settings.unit, readings.stated_unit, label, "Give --unit linear or --unit dbm."
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        rewards_dbm = 10 * np.log10(values) if linear else values
    detected = np.isfinite(rewards_dbm)
    bad = (np.isposinf(values) | (linear & np.isfinite(values) & (values < 0))).any(axis=(1, 2))
    silent = ~detected.any(axis=(1, 2))
    if (bad | silent).all():
        cause = " or negative. Are the readings in dBm?" if linear else "."
        raise BeamcliError(f"{label}: the readings of every sweep are missing{cause}")
    _refuse(detected & (abs(rewards_dbm) > MAX_DECIBELS), label, "a reading that no radio gives")
    if not linear:
        check_not_linear(rewards_dbm[~(bad | silent)], label)
    return rewards_dbm.astype(np.float32), {"with bad readings": bad, "without a reading": silent}


def _places(readings: Readings, faults: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The positions and passes. A sweep without one that the others have is added to `faults`."""
    places, label = {}, readings.label
    if (position_m := if_given(readings.position_m)) is not None:
        known = np.isfinite(position_m)
        _refuse(known & (abs(position_m) >= FARTHEST_M), label, "an impossible position")
        faults["without a position"] = ~known.all(axis=1)
        places["position_m"] = position_m.astype(np.float32)
    if (passes := if_given(readings.pass_index)) is not None:
        faults["without a pass"] = ~np.isfinite(passes)
        passes = np.where(np.isfinite(passes), passes, -1)
        _refuse((passes % 1 > 0) | (abs(passes) >= 2**53), label, "a pass number that is not whole")
        places["pass_index"] = passes.astype(np.int64)
    return places


def _refuse(faulty: np.ndarray, label: str, fault: str) -> None:
    if faulty.any():
        sweep = np.argwhere(faulty)[0, 0]
        raise BeamcliError(f"{label}: sweep {sweep + 1} has {fault}. Mend or empty the cell.")
