"""Turns any file's readings into sweeps of true RSRP, each with its station and its place."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, MAX_LINKS, check_limit
from beamcli.readers.contents import Contents
from beamcli.readers.numbering import number_passes, number_places, number_stations, passes_by_user
from beamcli.readers.positions import to_metres
from beamcli.settings.reading import ReadingSettings

# The threshold of detection lies this far under all but the weakest thousandth of the readings.
_DETECT_MARGIN_DB = 1.0
# An undetected beam is stored this far under the threshold, so that noise seldom lifts it over.
_UNDETECTED_DEPTH_DB = 10.0


class Readings(NamedTuple):
    """The sweeps of one file, in the file's order.

    label: names the file in messages.
    dbm: float64 (sweeps, beams, user beams). NaN marks an undetected beam, and +inf a bad reading.
    unit: the name of the unit that the file's readings had.
    known: what else the file says, with a row for each sweep. The keys are "metres" or "degrees"
        for positions, "station" (text), "cut short" (bool), and for columns of numbers or text
        "pass", "user", "sweep", "time" and "row label".
    beam_ids: (beams,), the file's own numbers for the beams, ascending.
    """

    label: str
    format: str
    dbm: np.ndarray
    unit: str
    known: dict[str, np.ndarray]
    understood: tuple[str, ...]
    beam_ids: np.ndarray | None = None


class Sweeps(Contents):
    """Every sweep of a source. Its `digest` is the same whatever the file's layout.

    `by_station` has the readings of each station, or under the key "" those of all stations.

    rewards_dbm: float32 (sweeps, beams, user beams), finite in every `usable` sweep.
    station: (sweeps,), an index into `stations`.
    places: the columns `user` and, if known, `position_m` and `pass_index`. Sweeps that different
        stations made at one spot share a `user`. With one station, `user` counts the sweeps from 0.
    faults: masks of the sweeps that are not `usable`, by cause.
    detect_dbm: the threshold of detection, or None if every beam was detected.
    """

    def __init__(
        self, name: str, label: str, by_station: dict[str, Readings], settings: ReadingSettings
    ) -> None:
        readings = by_station.get("") or _joined(label, by_station)
        self.name, self.label, self.format = name, readings.label, readings.format
        self.beam_ids, self.understood = readings.beam_ids, readings.understood
        count, arms = len(readings.dbm), readings.dbm[0].size
        check_limit(f"Sweeps in {self.label}", count, MAX_LINKS)
        check_limit(f"Beams in {self.label}", arms, MAX_BEAMS)
        if arms < 2:
            raise BeamcliError(
                f"{self.label} has one reading in each sweep, and one beam is no choice."
            )
        self.rewards_dbm = readings.dbm.astype(np.float32)
        self.faults: dict[str, Any] = {
            "cut short": readings.known.get("cut short", np.zeros(count, bool)),
            "with bad readings": np.isposinf(self.rewards_dbm).any(axis=(1, 2)),
            "without a reading": ~np.isfinite(self.rewards_dbm).any(axis=(1, 2)),
        }
        names = readings.known.get("station", np.full(count, ""))
        stations, self.station = number_stations(names, self.label)
        self.stations, self.users = dict.fromkeys(stations), -(-count // len(stations))
        places = self._positions_and_passes(readings.known)
        self.usable = ~np.any([*self.faults.values()], axis=0)
        if not self.usable.any():
            causes = " or ".join(cause for cause, applies in self.faults.items() if applies.any())
            raise BeamcliError(f"{self.label} has only sweeps {causes}. Is its unit right?")
        if not settings.insist:
            _check_plausible(self.rewards_dbm[self.usable].reshape(-1, arms), readings)
        self.detect_dbm = settings.detect_dbm
        self.understood += (f"Readings taken as {readings.unit}", self._fill_in_undetected())
        users = number_places(self.station, readings.known, places, self.label)
        self.places = {"user": users} | places

        digest = hashlib.sha256(str([stations, self.rewards_dbm.shape, [*self.places]]).encode())
        for values in (self.station, self.rewards_dbm, *self.places.values()):
            digest.update(values[self.usable].tobytes())
        self.digest = digest.hexdigest()

    def rows_of(self, station: str) -> np.ndarray:
        """The rows of one station's sweeps, in the order of the route."""
        rows = np.flatnonzero(self.station == list(self.stations).index(station))
        return rows[np.argsort(self.places["user"][rows], kind="stable")]

    def _positions_and_passes(self, known: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return `position_m` and `pass_index` if known. A sweep that lacks one gets a fault."""
        places = {}
        position_m, self.origin_deg = to_metres(known, self.label)
        if position_m is not None and not np.isnan(position_m).all():
            places["position_m"] = position_m
            self.faults["without a position"] = np.isnan(position_m).any(axis=1)
        passes = np.full(len(self.station), np.nan)
        if "pass" in known:
            passes = number_passes(known["pass"][:, 0], self.label)
        by_user = passes_by_user(known["user"], passes, self.station) if "user" in known else None
        if by_user is not None:
            passes = by_user
            self.understood += ("Each user's sweeps are a pass of their own",)
        if not np.isnan(passes).all():
            places["pass_index"] = np.nan_to_num(passes, nan=-1).astype(np.int64)
            self.faults["without a pass"] = np.isnan(passes)
        return places

    def _fill_in_undetected(self) -> str:
        """Set the threshold of detection, put undetected beams under it, and return a summary."""
        detected = np.isfinite(self.rewards_dbm)
        missing = ~detected[self.usable]
        told = (
            f"Not detected: {missing.sum():,} of {missing.size:,} readings ({missing.mean():.1%})"
        )
        if self.detect_dbm is None:
            if not missing.any():
                return told
            strays = max(min(2, detected.sum() // 10), detected.sum() // 1000)
            weakest_dbm = np.sort(self.rewards_dbm[detected])[strays]
            self.detect_dbm = float(np.floor(weakest_dbm)) - _DETECT_MARGIN_DB
        self.rewards_dbm = np.fmax(self.rewards_dbm, self.detect_dbm - _UNDETECTED_DEPTH_DB)
        told += f". The threshold of detection is {self.detect_dbm:g} dBm"
        if weak := (detected & (self.rewards_dbm < self.detect_dbm))[self.usable].sum():
            told += f", so {weak:,} weaker readings count as not detected too"
        return told


def _joined(label: str, by_station: dict[str, Readings]) -> Readings:
    """Concatenate the readings of several files, each of which holds one station."""

    def outline(readings: Readings) -> list[object]:
        shapes = {fact: values.shape[1:] for fact, values in readings.known.items()}
        return [readings.dbm.shape[1:], str(readings.beam_ids), shapes | {"station": ()}]

    first, *_ = files = list(by_station.values())
    for other in files:
        if len(set(other.known.get("station", ()))) > 1:
            raise BeamcliError(f"{other.label} holds several stations. Give that file alone.")
        if (outline(other), other.unit) != (outline(first), first.unit):
            raise BeamcliError(f"{other.label} and {first.label} differ in their beams or columns.")
    facts = set(first.known) - {"station"}
    known = {fact: np.concatenate([file.known[fact] for file in files]) for fact in facts}
    known["station"] = np.array(list(by_station), object).repeat([len(file.dbm) for file in files])
    return first._replace(label=label, dbm=np.vstack([file.dbm for file in files]), known=known)


def _check_plausible(sweeps_dbm: np.ndarray, readings: Readings) -> None:
    """Refuse sweeps (sweeps, beams) that seem to be linear powers, or to be sorted by strength."""
    low, high = np.nanmin(sweeps_dbm, axis=1), np.nanmax(sweeps_dbm, axis=1)
    if readings.unit == "dBm" and low.min() >= 0 and np.median(high - low) < 1:
        raise BeamcliError(
            f"{readings.label} has readings from {low.min():.3g} to {high.max():.3g}, which look "
            "like linear powers. If they are, give --unit mw or --unit w, and put no other unit in "
            "the columns' names. If they are decibels after all, give --insist."
        )
    steps = np.diff(sweeps_dbm, axis=1)
    fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    if fewer == 0 and more >= 12 and min(sweeps_dbm.shape) > 2:
        raise BeamcliError(
            f"Every sweep in {readings.label} is sorted by strength, so each column is a rank "
            "and not a beam. Write each reading beside its beam's number, under a header such as "
            "beam_1,rsrp_1,beam_2,rsrp_2. Only if each column is one fixed beam, give --insist."
        )
