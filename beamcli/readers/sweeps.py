"""Measured beam sweeps: from the readings of any layout to rewards in dBm, by station and place."""

import hashlib
import heapq
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, MAX_LINKS, MAX_STATIONS, check_limit
from beamcli.readers.files import natural_order
from beamcli.readers.tables import number
from beamcli.settings.reading import ReadingSettings

# The threshold of detection lies this far under all but the weakest thousandth of the readings.
DETECT_MARGIN_DB = 1.0
# The reward of an undetected beam lies this far under the threshold, beyond the reach of noise.
UNDETECTED_DEPTH_DB = 10.0
# No radio reads this far from 0 dB, so such a value is a marker, a time or a mistake.
MAX_DECIBELS = 400.0
FARTHEST_M = 1e9
UNIT_OF_WORD = {
    **dict.fromkeys(("db", "dbm", "dbi"), "dbm"),
    **dict.fromkeys(("linear", "lin", "mw"), "linear"),
    **dict.fromkeys(("amplitude", "amp", "magnitude", "mag"), "amplitude"),
}

_MEANINGS = {"dbm": "dBm", "linear": "linear powers", "amplitude": "amplitudes"}
_USUAL_BEAM_COUNTS = (128, 180, 256)
_MOST_LOG_COLUMNS = 8
_EARTH_RADIUS_M = 6_371_000.0


class Readings(NamedTuple):
    """The sweeps of a file, in its order.

    label: names the file in messages.
    dbm: float64 (sweeps, beams, user beams). NaN was not detected, and +inf is a bad reading.
    known: whichever of these the file gives, each with a row per sweep: `position_m`, `degrees`
    (latitude, longitude), `pass_index`, `station` (text), and `place` (text, each column a way to
    tell which sweeps share a place, best first).
    unit: what the file's readings were, as in `--unit`.
    understood: sentences that say what was taken for what.
    beam_ids: (beams,), the file's own numbers for the beams, ascending.
    """

    label: str
    format: str
    dbm: np.ndarray
    unit: str
    known: dict[str, np.ndarray]
    understood: tuple[str, ...]
    beam_ids: np.ndarray | None = None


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

    @property
    def origin_deg(self) -> tuple[float, float] | None:
        """The latitude and longitude from which `position_m` counts, if it came from GPS."""
        return first_fix_deg(self.readings.known.get("degrees", np.zeros((0, 2))))


def in_dbm(
    values: np.ndarray, settings: ReadingSettings, label: str, words: Sequence[str] = ()
) -> tuple[np.ndarray, str]:
    """Readings (rows, ...) as in `Readings.dbm`, and their unit, which `words` may state."""
    stated = next((UNIT_OF_WORD[word] for word in words[::-1] if word in UNIT_OF_WORD), None)
    unit = settings.unit or stated
    if values.dtype.kind == "c" and unit != "amplitude":
        raise BeamcliError(
            f"{label} is complex, and sweeps are powers. Give --unit amplitude if these are the "
            "beams' outputs. Channels have --axes users,antennas."
        )
    if unit is None:
        raise BeamcliError(
            f"{label} does not say what its readings are. Give --unit dbm, --unit linear for "
            "powers, or --unit amplitude for their square roots."
        )
    if stated and (stated == "dbm") != (unit == "dbm"):
        raise BeamcliError(f"{label} gives its unit as {stated}, not {unit}. Leave the unit out.")
    if (marker := number(settings.undetected or "")) is None:
        raise BeamcliError(f"--undetected must be a number or `none` for {label}.")
    marked = np.isclose(values, marker, rtol=1e-6, atol=0)  # It may be in single precision.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        power = abs(values) ** 2 if unit == "amplitude" else values
        dbm = np.where(power < 0, np.inf, 10 * np.log10(power)) if unit != "dbm" else values
    dbm = np.where(marked | (dbm == -np.inf) | (power == -np.inf), np.nan, dbm)
    if not (finite := np.isfinite(dbm)).any():
        cause = " or negative. Are the readings in dBm?" if unit == "linear" else "."
        raise BeamcliError(f"{label}: the readings of every sweep are missing{cause}")
    suspects, remedy = values[finite & (abs(dbm) > MAX_DECIBELS)], ""
    if not (len(suspects) or marked.any() or (settings.undetected and np.isnan(marker))):
        negative = values[np.isposinf(dbm) & np.isfinite(values)]
        suspects = negative if len(negative) > 1 == len(set(negative)) else values[_marker(dbm)]
        remedy = ", or --undetected none if it is a reading"
    if len(suspects):
        raise BeamcliError(
            f"{label} has the value {suspects[0]:.7g}, which stands apart from its readings. Give "
            f"--undetected {suspects[0]:.7g} if it marks a beam that was not received{remedy}."
        )
    return dbm, unit


def _marker(dbm: np.ndarray) -> np.ndarray:
    """The mask of a value that recurs at either end of the readings, apart from the next ones."""
    for sign, least_gap_db in ((1, 5), (-1, 10)):
        levels, counts = np.unique(sign * dbm[np.isfinite(dbm)], return_counts=True)
        if len(levels) < 3:
            break
        # A few real readings may lie beyond a marker that is common.
        outer = np.searchsorted(counts.cumsum(), max(1, counts.sum() // 100), side="right")
        for level in (0, counts[: min(outer + 1, len(levels) - 2)].argmax()):
            gap_db, *next_gaps_db = np.diff(levels[level : level + 12])
            piled = counts[level] >= 10 * counts[level + 1 : level + 12].mean() and gap_db >= 1
            lone = level == 0 and counts[0] > counts.min() and gap_db >= least_gap_db
            if (piled or lone) and gap_db > 3 * np.median(next_gaps_db):
                return sign * dbm == levels[level]
    return np.zeros(dbm.shape, bool)


def check_bare_table(values: np.ndarray, label: object) -> None:
    """Refuse numbers without names, (rows, columns), that seem not to be sweeps by beams."""
    rows, width = values.shape
    insist = "Give --axes users,beams if each row is a sweep after all."
    if width > max(64, 4 * rows) and width not in _USUAL_BEAM_COUNTS:
        turn = "Give --axes beams,users if each row is a beam."
        raise BeamcliError(f"{label} has only {rows} rows, and {width} columns. {turn} {insist}")
    for place, column in enumerate(values.T if 1 < width <= _MOST_LOG_COLUMNS else ()):
        period = len(np.unique(column))
        counted = (column == column[0] + np.arange(rows) % period).all()
        if column[0] in (0, 1) and 2 <= period <= rows / 2 and counted:
            raise BeamcliError(
                f"{label}: column {place + 1} counts through the beams, so each row looks like "
                f"one reading. Add a header such as sweep,beam,rssi_dbm. {insist}"
            )
    first, rest = values[0, np.isfinite(values[0])], values[1:, np.isfinite(values[0])]
    with np.errstate(invalid="ignore", over="ignore"):
        steps, second = np.diff(first), np.diff(values[:2], axis=1)[-1]
        even = width > 4 and len(set(steps.round(1))) == 1 < len(set(second.round(1)))
    # Most angles lie above the readings of the other rows, or else their steps are even.
    apart = rows > 3 and 2 * (first > np.nanmax(rest, initial=-np.inf)).sum() >= len(first)
    if len(first) > 2 and abs(np.sign(steps).sum()) == len(steps) and (even or apart):
        raise BeamcliError(f"{label}: row 1 looks like beam angles. Write them az=-30. {insist}")
    check_no_counter(values, label)


def check_no_counter(values: np.ndarray, label: object, first_column: int = 1) -> None:
    """Refuse supposed beams whose first or last column looks like an index or a time."""
    rows, width = values.shape
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values, axis=0)
        varies = (abs(steps) > 0).any(axis=0)
        whole = varies & ~(values % 1 > 0).any(axis=0)
        counts = (steps == 1).all(axis=0) & (rows > 2)
        rises = varies & ~(steps < 0).any(axis=0)
    for column in (0, width - 1) if min(rows, width) > 1 else ():
        own, others = values[:, column], np.nan_to_num(np.delete(values, column, axis=1))
        # A beam may rise for some sweeps too, but it stays among the other beams' levels.
        aloof = np.mean(own > others.max()) > 0.5 and (rows >= 8 or others.max() <= 0)
        signs = [whole, counts, rises & (aloof or rows >= 30)]
        # A sign that most columns share is a trait of the data, such as whole dBm.
        if not (own < 0).any() and any(sign[column] and sign.mean() <= 0.5 for sign in signs):
            raise BeamcliError(
                f"{label}: column {first_column + column} looks like an index or a time. Remove "
                "it, or add a header that names the beams beam_0, beam_1, ... If it is a beam of "
                "a sweep, give --axes users,beams."
            )


def joined_stations(label: str, by_station: dict[str, Readings]) -> Readings:
    """The readings of one station each as one source. Those under "" are that source already."""
    if "" in by_station:
        return by_station[""]

    def outline(each: Readings) -> list[object]:
        shapes = {key: values.shape[1:] for key, values in each.known.items() if key != "station"}
        return [each.dbm.shape[1:], str(each.beam_ids), shapes, each.unit]

    first, *_ = every = list(by_station.values())
    for other in every:
        if len(set(other.known.get("station", ()))) > 1:
            raise BeamcliError(f"{other.label} holds several stations. Give that file alone.")
        if outline(other) != outline(first):
            raise BeamcliError(f"{other.label} and {first.label} differ in their beams or columns.")
    keys = set(first.known) - {"station"}
    known = {key: np.concatenate([each.known[key] for each in every]) for key in keys}
    known["station"] = np.array(list(by_station), object).repeat([len(each.dbm) for each in every])
    dbm = np.concatenate([each.dbm for each in every])
    return first._replace(label=label, dbm=dbm, known=known)


def sweeps_of(name: str, readings: Readings, settings: ReadingSettings) -> Sweeps:
    """Settle which sweeps can be used, what an undetected beam pays, and whose each sweep is."""
    label, (count, beams, user_beams) = readings.label, readings.dbm.shape
    check_limit(f"Sweeps in {label}", count, MAX_LINKS)
    check_limit(f"Beams in {label}", beams * user_beams, MAX_BEAMS)
    rewards_dbm = readings.dbm.astype(np.float32)
    detected = np.isfinite(rewards_dbm)
    faults: dict[str, Any] = {
        "with bad readings": np.isposinf(rewards_dbm).any(axis=(1, 2)),
        "without a reading": ~detected.any(axis=(1, 2)),
    }
    places = _places(readings, faults)
    usable = ~np.any([*faults.values()], axis=0)
    if beams * user_beams < 2:
        raise BeamcliError(f"{label} has one reading in each sweep, and one beam is no choice.")
    if not usable.any():
        causes = " or ".join(cause for cause, applies in faults.items() if applies.any())
        raise BeamcliError(f"{label} has only sweeps {causes}. Is its unit right?")
    if readings.unit == "dbm" and not settings.insist:
        low, high = (pick(rewards_dbm[usable], axis=(1, 2)) for pick in (np.nanmin, np.nanmax))
        if low.min() >= 0 and np.median(high - low) < 1:
            raise BeamcliError(
                f"{label} has readings from {low.min():.3g} to {high.max():.3g}, which look like "
                "linear powers. Give --unit linear, with no other unit in its names, or --insist."
            )

    detect_dbm = settings.detect_dbm
    understood = (*readings.understood, f"Readings taken as {_MEANINGS[readings.unit]}")
    missing = ~detected[usable]
    told = f"Not detected: {missing.sum():,} of {missing.size:,} readings ({missing.mean():.1%})"
    if detect_dbm is None and missing.any():
        strays = max(min(2, detected.sum() // 10), detected.sum() // 1000)
        detect_dbm = float(np.floor(np.sort(rewards_dbm[detected])[strays])) - DETECT_MARGIN_DB
    if detect_dbm is not None:
        rewards_dbm = np.fmax(rewards_dbm, detect_dbm - UNDETECTED_DEPTH_DB)
        weak = (detected & (rewards_dbm < detect_dbm))[usable].sum()
        told += f". The threshold is {detect_dbm:g} dBm, and {weak:,} more are under it"

    stations, station = _number_stations(readings.known.get("station"), count, label)
    user = _number_users(station, readings.known.get("place"), places, label)
    order = np.lexsort([user, station])
    places = {"user": user} | places
    digest = hashlib.sha256(str([stations, rewards_dbm.shape, list(places)]).encode())
    for values in (station, rewards_dbm, *places.values()):
        digest.update(values[usable].tobytes())
    places, faults = ({key: each[key][order] for key in each} for each in (places, faults))
    sweeps = stations, station[order], places, rewards_dbm[order], faults
    return Sweeps(name, readings, (*understood, told), digest.hexdigest(), *sweeps, detect_dbm)


def _places(readings: Readings, faults: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The positions and passes. A sweep without one that the others have is added to `faults`."""
    places, known = {}, readings.known
    position_m = known.get("position_m", np.array(np.nan))
    if "degrees" in known:
        position_m = local_metres(known["degrees"], readings.label)
    if not np.isnan(position_m).all():
        position_m = np.where(abs(position_m) < FARTHEST_M, position_m, np.nan)
        faults["without a position"] = np.isnan(position_m).any(axis=1)
        places["position_m"] = np.pad(np.float32(position_m), [(0, 0), (0, 1)])[:, :3]
    if not np.isnan(passes := known.get("pass_index", np.array(np.nan))).all():
        faults["without a pass"] = ~np.isfinite(passes)
        passes = np.where(np.isfinite(passes), passes, -1)
        if (faulty := (passes % 1 > 0) | (abs(passes) >= 2**53)).any():
            raise BeamcliError(f"{readings.label}: the pass {passes[faulty][0]:g} is not whole.")
        places["pass_index"] = passes.astype(np.int64)
    return places


def first_fix_deg(degrees: np.ndarray) -> tuple[float, float] | None:
    """The first row of latitudes and longitudes (rows, 2) that is neither missing nor 0, 0."""
    fixes = degrees[np.isfinite(degrees).all(axis=1) & degrees.any(axis=1)]
    return (float(fixes[0, 0]), float(fixes[0, 1])) if len(fixes) else None


def local_metres(degrees: np.ndarray, file: object) -> np.ndarray:
    """Latitude and longitude (rows, 2) as metres east, north and up of the first fix (rows, 3).

    A receiver without a fix writes 0, 0, which becomes NaN.
    """
    if not (fixed := np.isfinite(degrees).all(axis=1) & degrees.any(axis=1)).any():
        return np.full((len(degrees), 3), np.nan)
    if degrees.shape[1] != 2 or (abs(degrees) > (90, 360)).any():
        raise BeamcliError(f"{file} gives a position that is not a latitude and a longitude.")
    origin = degrees[fixed.argmax()]
    north_m, east_m = (_EARTH_RADIUS_M * np.radians((degrees - origin + 180) % 360 - 180)).T
    metres = np.column_stack([east_m * np.cos(np.radians(origin[0])), north_m, 0 * north_m])
    return np.where(fixed[:, None], metres + 0.0, np.nan)


def numbered(*keys: np.ndarray, sort: bool = False) -> np.ndarray:
    """One number for the rows that have the same `keys`, in order of first appearance."""
    import pandas as pd  # Slow to import, and an array of one station does without.

    frame = pd.concat([pd.DataFrame(each) for each in keys], axis=1, ignore_index=True)
    return frame.groupby(list(frame), sort=sort, dropna=False).ngroup().to_numpy()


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


def _number_users(
    station: np.ndarray, place: np.ndarray | None, known: dict[str, np.ndarray], label: str
) -> np.ndarray:
    """A number for each sweep's place, shared between stations and rising along the route.

    Places are matched by a column of `place`, else by position, else by their order in a pass.
    """
    count = len(station)
    if not station.any():
        return np.arange(count)
    import pandas as pd

    passes = known.get("pass_index", np.zeros(count, int))

    def matched(*keys: np.ndarray) -> np.ndarray:
        """One number for the n-th sweep with these keys at every station."""
        visit = pd.Series(station).groupby(numbered(station, passes, *keys)).cumcount()
        return numbered(passes, *keys, visit.to_numpy())

    clues = [] if place is None else list(place.T)
    for clue in [*clues, known["position_m"]] if "position_m" in known else clues:
        if (users := matched(clue)).max() + 1 < count:
            return _in_route_order(station, users)
    lengths = pd.Series(station).groupby([passes, station]).size()
    even = lengths.groupby(level=0).nunique().max() == 1
    if "position_m" in known or (clues and not even):
        return np.arange(count)  # No two stations were measured at one place.
    if not even:
        raise BeamcliError(
            f"{label}: the stations have different numbers of sweeps, so their places cannot be "
            "matched. Add a column `point` that numbers the places, or columns x_m and y_m."
        )
    return _in_route_order(station, matched())


def _in_route_order(station: np.ndarray, users: np.ndarray) -> np.ndarray:
    """`users` numbered again to keep every station's order, as the first may miss some places."""
    route: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(users.tolist(), ()))
    for index in np.unique(station):
        for earlier, later in pairwise(users[station == index].tolist()):
            route.add(later, earlier)
    try:
        route.prepare()
    except CycleError:
        return users  # The stations list their places in different orders.
    ready: list[int] = []
    rank = np.empty(users.max() + 1, np.int64)
    for step in range(len(rank)):
        for user in route.get_ready():
            heapq.heappush(ready, user)
        rank[user := heapq.heappop(ready)] = step
        route.done(user)
    return rank[users]
