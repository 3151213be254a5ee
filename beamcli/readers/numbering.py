"""Gives numbers to the stations, passes and places of measured sweeps."""

import heapq
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_STATIONS, check_limit
from beamcli.readers.files import natural_order
from beamcli.readers.tables import folded


def numbered(*keys: np.ndarray, sort: bool = False) -> np.ndarray:
    """Give each row a group number from 0. Rows share a group if they agree in all the `keys`.

    Each key is an array (rows, ...). Groups are numbered in order of first appearance, or with
    `sort` in the order of their values.
    """
    import pandas as pd  # pandas is slow to import, and an array of one station does without it.

    first, *rest = (column for key in keys for column in key.reshape(len(key), -1).T)
    numbers = pd.factorize(first, sort, use_na_sentinel=False)[0]
    for column in rest:
        codes, distinct = pd.factorize(column, sort, use_na_sentinel=False)
        codes += numbers * len(distinct)
        numbers = pd.factorize(codes, sort)[0]
    return numbers.astype(np.int32)


def count_of(numbers: np.ndarray) -> int:
    """How many distinct values there are among numbers that count from 0."""
    return int(numbers.max()) + 1


def number_stations(names: np.ndarray, label: str) -> tuple[list[str], np.ndarray]:
    """The stations in natural order, and each sweep's index among them. "3" is called BS3."""
    if not any(names):
        return ["BS1"], np.zeros(len(names), np.int64)
    if not all(names):
        raise BeamcliError(f"{label}: sweep {list(names).index('') + 1} names no station.")
    called = {name: f"BS{name}" if name.isdecimal() else name for name in set(names)}
    stations = sorted(set(called.values()), key=lambda name: (natural_order(name), name))
    check_limit(f"Stations in {label}", len(stations), MAX_STATIONS)
    spelt: dict[str, str] = {}
    for name in stations:
        if (other := spelt.setdefault(folded(name), name)) != name:
            raise BeamcliError(f"{label} has stations {other} and {name}. Spell each one way.")
    index = {name: place for place, name in enumerate(stations)}
    return stations, np.array([index[called[name]] for name in names])


def number_passes(names: np.ndarray, label: str) -> np.ndarray:
    """Each sweep's pass as a float, or NaN if it has none. Names are numbered in their order."""
    try:
        passes = np.where(names == "", np.nan, names).astype(float)
    except ValueError:
        return np.where(names == "", np.nan, numbered(names))
    passes[~np.isfinite(passes)] = np.nan
    if (faulty := (passes % 1 > 0) | (abs(passes) >= 2**53)).any():
        raise BeamcliError(f"{label}: the pass {passes[faulty][0]:g} is not whole.")
    return passes


def passes_by_user(user: np.ndarray, passes: np.ndarray, station: np.ndarray) -> np.ndarray | None:
    """Return new pass numbers that give each user a pass of their own, or None if not needed.

    They are needed if several users share a pass, and each is swept twice or more on average.
    """
    tracks = numbered(passes, user)
    repeated = len(user) >= 2 * count_of(numbered(station, tracks))
    if not repeated or count_of(tracks) == count_of(numbered(passes)):
        return None
    return np.where(np.isnan(passes) & ~np.isnan(passes).all(), np.nan, tracks)


def number_places(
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

    facts = known | places
    clues = [("sweep", "user", "time"), ("sweep", "user"), ("time",), ("row label",)]
    for names in [*clues, ("position_m",)]:
        keys = [facts[name] for name in names if name in facts]
        if keys and count_of(shared := matched(*keys)) < count:
            return _in_route_order(station, shared)
    if "position_m" in facts:
        return np.arange(count)  # No two stations were measured at one place.
    lengths = pd.Series(station).groupby([passes, station]).size()
    if lengths.groupby(level=0).nunique().max() == 1:
        return _in_route_order(station, matched())
    if any(name in facts for names in clues for name in names):
        return np.arange(count)
    raise BeamcliError(
        f"{label}: the stations have different numbers of sweeps, so their places cannot be "
        "matched. Add a column `point` that numbers the places, or columns x_m and y_m."
    )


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
    rank = np.empty(count_of(place), np.int64)
    for step in range(len(rank)):
        for number in route.get_ready():
            heapq.heappush(ready, number)
        rank[number := heapq.heappop(ready)] = step
        route.done(number)
    return rank[place]
