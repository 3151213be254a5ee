"""Turning any file's measured sweeps into true RSRP, ordered by station and along the route."""

import hashlib
import heapq
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, MAX_LINKS, MAX_STATIONS, check_limit
from beamcli.readers.columns import numbered
from beamcli.readers.files import natural_order
from beamcli.readers.positions import Positions
from beamcli.settings.reading import ReadingSettings

# The threshold of detection lies this far under all but the weakest thousandth of the readings.
DETECT_MARGIN_DB = 1.0
# An undetected beam is stored this far under the threshold, so that noise seldom lifts it over.
UNDETECTED_DEPTH_DB = 10.0


class Readings(NamedTuple):
    """The sweeps of one file, in the file's order.

    label: names the file in messages. unit: the name of the unit that the file's readings had.
    dbm: float64 (sweeps, beams, user beams). NaN marks an undetected beam, and +inf a bad reading.
    known: what else the file says, with a row for each sweep. The keys are "metres" or "degrees"
    for positions, "station" (text), "cut_short" (bool), and for columns of numbers or text "pass",
    "user", "sweep", "time" and "row label".
    understood: sentences that say how the file was read.
    beam_ids: (beams,), the file's own numbers for the beams, ascending.
    origin_deg: the origin of "metres", if those were converted from GPS.
    """

    label: str
    format: str
    dbm: np.ndarray
    unit: str
    known: dict[str, np.ndarray]
    understood: tuple[str, ...]
    beam_ids: np.ndarray | None = None
    origin_deg: tuple[float, float] | None = None


class Sweeps(NamedTuple):
    """Every sweep of a source, by station and then in the order of its route.

    digest: a hash of the arrays, so the same sweeps have the same digest in every layout.
    station: (sweeps,), an index into `stations`.
    places: the columns `user` and, if known, `position_m` and `pass_index`. Sweeps that different
        stations made at one spot share a `user`. With one station, `user` counts the sweeps from 0.
    rewards_dbm: float32 (sweeps, beams, user beams), finite in every sweep without a fault.
    faults: masks of the sweeps that cannot be used, by cause.
    detect_dbm: the threshold of detection, or None if every beam was detected.
    """

    name: str
    readings: Readings
    understood: tuple[str, ...]
    digest: str
    stations: list[str]
    station: np.ndarray
    places: dict[str, np.ndarray]
    rewards_dbm: np.ndarray
    faults: dict[str, np.ndarray]
    detect_dbm: float | None
    origin_deg: tuple[float, float] | None


def sweeps_of(
    name: str, label: str, by_station: dict[str, Readings], settings: ReadingSettings
) -> Sweeps:
    """Build `Sweeps`: mark unusable sweeps, fill in undetected beams, and number the users.

    `by_station` has the readings of each station, or under the key "" those of all stations.
    """
    readings = by_station.get("") or _joined(label, by_station)
    label, known, (count, beams, user_beams) = readings.label, readings.known, readings.dbm.shape
    check_limit(f"Sweeps in {label}", count, MAX_LINKS)
    check_limit(f"Beams in {label}", beams * user_beams, MAX_BEAMS)
    if beams * user_beams < 2:
        raise BeamcliError(f"{label} has one reading in each sweep, and one beam is no choice.")
    rewards_dbm = readings.dbm.astype(np.float32)
    detected = np.isfinite(rewards_dbm)
    faults: dict[str, Any] = {
        "cut short": known.get("cut_short", np.zeros(count, bool)),
        "with bad readings": np.isposinf(rewards_dbm).any(axis=(1, 2)),
        "without a reading": ~detected.any(axis=(1, 2)),
    }
    places, origin_deg, understood = {}, readings.origin_deg, readings.understood
    position_m = Positions.of_metres(known["metres"])[0] if "metres" in known else np.array(np.nan)
    if "degrees" in known:
        position_m, origin_deg = Positions.of_degrees(known["degrees"], label)
    if not np.isnan(position_m).all():
        places["position_m"], faults["without a position"] = position_m, np.isnan(position_m).any(1)
    stations, station = _number_stations(known.get("station"), count, label)
    passes = _number_passes(known.get("pass", np.full((count, 1), np.nan))[:, 0], label)
    if (by_user := _passes_by_user(known.get("user"), passes, station)) is not None:
        passes, understood = by_user, (*understood, "Each user's sweeps are a pass of their own")
    if not np.isnan(passes).all():
        faults["without a pass"] = np.isnan(passes)
        places["pass_index"] = np.nan_to_num(passes, nan=-1).astype(np.int64)
    usable = ~np.any([*faults.values()], axis=0)
    if not usable.any():
        causes = " or ".join(cause for cause, applies in faults.items() if applies.any())
        raise BeamcliError(f"{label} has only sweeps {causes}. Is its unit right?")
    if not settings.insist:
        _check_plausible(rewards_dbm[usable].reshape(-1, beams * user_beams), readings)

    detect_dbm, missing = settings.detect_dbm, ~detected[usable]
    undetected = (
        f"Not detected: {missing.sum():,} of {missing.size:,} readings ({missing.mean():.1%})"
    )
    if detect_dbm is None and missing.any():
        strays = max(min(2, detected.sum() // 10), detected.sum() // 1000)
        detect_dbm = float(np.floor(np.sort(rewards_dbm[detected])[strays])) - DETECT_MARGIN_DB
    if detect_dbm is not None:
        rewards_dbm = np.fmax(rewards_dbm, detect_dbm - UNDETECTED_DEPTH_DB)
        weak = (detected & (rewards_dbm < detect_dbm))[usable].sum()
        undetected += f". The threshold of detection is {detect_dbm:g} dBm"
        undetected += f", so {weak:,} weaker readings count as not detected too" if weak else ""
    understood += (f"Readings taken as {readings.unit}", undetected)

    places = {"user": _number_places(station, known, places, label)} | places
    digest = hashlib.sha256(str([stations, rewards_dbm.shape, list(places)]).encode())
    for values in (station, rewards_dbm, *places.values()):
        digest.update(values[usable].tobytes())
    order = np.lexsort([places["user"], station])
    places, faults = ({key: table[key][order] for key in table} for table in (places, faults))
    sweeps = stations, station[order], places, rewards_dbm[order], faults
    return Sweeps(name, readings, understood, digest.hexdigest(), *sweeps, detect_dbm, origin_deg)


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


def _number_passes(names: np.ndarray, label: str) -> np.ndarray:
    """Each sweep's pass as a float, or NaN if it has none. Names are numbered in their order."""
    try:
        passes = np.where(names == "", np.nan, names).astype(float)
    except ValueError:
        return np.where(names == "", np.nan, numbered(names))
    passes[~np.isfinite(passes)] = np.nan
    if (faulty := (passes % 1 > 0) | (abs(passes) >= 2**53)).any():
        raise BeamcliError(f"{label}: the pass {passes[faulty][0]:g} is not whole.")
    return passes


def _passes_by_user(
    user: np.ndarray | None, passes: np.ndarray, station: np.ndarray
) -> np.ndarray | None:
    """Return new pass numbers that give each user a pass of their own, or None if not needed.

    They are needed if several users share a pass, and each is swept twice or more on average.
    """
    if user is None:
        return None
    tracks = numbered(passes, user)
    repeated = len(user) >= 2 * (numbered(station, tracks).max() + 1)
    if not repeated or tracks.max() == numbered(passes).max():
        return None
    return np.where(np.isnan(passes) & ~np.isnan(passes).all(), np.nan, tracks)


def _number_stations(
    names: np.ndarray | None, count: int, label: str
) -> tuple[list[str], np.ndarray]:
    """The stations in natural order, and each sweep's index among them. "3" is called BS3."""
    if names is None or not any(names):
        return ["BS1"], np.zeros(count, np.int64)
    if not all(names):
        raise BeamcliError(f"{label}: sweep {list(names).index('') + 1} names no station.")
    called = {name: f"BS{name}" if name.isdecimal() else name for name in set(names)}
    stations = sorted(set(called.values()), key=lambda name: (natural_order(name), name))
    check_limit(f"Stations in {label}", len(stations), MAX_STATIONS)
    spelt: dict[str, str] = {}
    for name in stations:
        if (other := spelt.setdefault(normalize("NFKC", name).casefold().strip("."), name)) != name:
            raise BeamcliError(f"{label} has stations {other} and {name}. Spell each one way.")
    index = {name: place for place, name in enumerate(stations)}
    return stations, np.array([index[called[name]] for name in names])


def _number_places(
    station: np.ndarray, known: dict[str, np.ndarray], places: dict[str, np.ndarray], label: str
) -> np.ndarray:
    """Number the spots where sweeps were made, along the route, and return each sweep's number.

    Sweeps of different stations at one spot share a number. Within a pass, they are matched by the
    first of these that gives any match: sweep number, user and time together; sweep number and
    user; time; row label; position. If the file has none of these, they are matched by their order.
    """
    count = len(station)
    if not station.any():
        return np.arange(count)
    import pandas as pd

    passes = places.get("pass_index", np.zeros(count, int))

    def matched(*keys: np.ndarray) -> np.ndarray:
        """Number the sweeps so that each station's n-th sweep with equal `keys` shares a number."""
        visit = pd.Series(station).groupby(numbered(station, passes, *keys)).cumcount()
        return numbered(passes, *keys, visit.to_numpy()).astype(np.int64)

    facts = [("sweep", "user", "time"), ("sweep", "user"), ("time",), ("row label",)]
    clues = [keys for names in facts if (keys := [known[name] for name in names if name in known])]
    for keys in [*clues, [places["position_m"]]] if "position_m" in places else clues:
        if (shared := matched(*keys)).max() + 1 < count:
            return _in_route_order(station, shared)
    lengths = pd.Series(station).groupby([passes, station]).size()
    even = lengths.groupby(level=0).nunique().max() == 1
    if "position_m" in places or (clues and not even):
        return np.arange(count)  # No two stations were measured at one place.
    if not even:
        raise BeamcliError(
            f"{label}: the stations have different numbers of sweeps, so their places cannot be "
            "matched. Add a column `point` that numbers the places, or columns x_m and y_m."
        )
    return _in_route_order(station, matched())


def _in_route_order(station: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Renumber the spots in `place` so that the numbers rise along every station's sweeps.

    Numbering by first appearance would fail if the first station missed the start of the route.
    """
    route: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(place.tolist(), ()))
    for index in np.unique(station):
        for earlier, later in pairwise(place[station == index].tolist()):
            route.add(later, earlier)
    try:
        route.prepare()
    except CycleError:
        return place  # The stations list their places in different orders.
    ready: list[int] = []
    rank = np.empty(place.max() + 1, np.int64)
    for step in range(len(rank)):
        for number in route.get_ready():
            heapq.heappush(ready, number)
        rank[number := heapq.heappop(ready)] = step
        route.done(number)
    return rank[place]
