"""Sweeps of several stations: whose each is, and which were measured at the same place."""

import heapq
from collections import Counter
from collections.abc import Hashable, Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from unicodedata import normalize

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_STATIONS, check_limit
from beamcli.readers.formats.folders import natural_order


def number_stations(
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
            raise BeamcliError(
                f"{label} has stations called {other} and {name}. Spell each one way."
            )
    index = {name: place for place, name in enumerate(stations)}
    return stations, np.array([index[called[name]] for name in names])


def number_users(
    station: np.ndarray, place: np.ndarray | None, known: dict[str, np.ndarray], label: str
) -> np.ndarray:
    """A number for each sweep's place, shared between stations and rising along the route.

    Places are matched by a column of `place`, else by position, else by their order in a pass.
    """
    count = len(station)
    if not station.any():
        return np.arange(count)
    passes = known.get("pass_index", np.zeros(count, int)).tolist()
    clues: list[Iterable[Hashable]] = [] if place is None else list(place.T)
    if "position_m" in known:
        clues.append(row.tobytes() for row in known["position_m"])
    for clue in clues:
        users = _matched(station, zip(passes, clue, strict=True))
        if users.max() + 1 < count:
            return _in_route_order(station, users)

    lengths = Counter(zip(passes, station.tolist(), strict=True))
    even = len({(index, length) for (index, _), length in lengths.items()}) == len(set(passes))
    if "position_m" in known or (clues and not even):
        return np.arange(count)  # No two stations were measured at one place.
    if not even:
        raise BeamcliError(
            f"{label}: the stations have different numbers of sweeps, so their places cannot be "
            "matched. Add a column `point` that numbers the places, or columns x_m and y_m."
        )
    return _in_route_order(station, _matched(station, passes))


def _matched(station: np.ndarray, keys: Iterable[Hashable]) -> np.ndarray:
    """One number for the n-th sweep with a key at every station, in order of first appearance."""
    visits: Counter[Hashable] = Counter()
    numbers: dict[Hashable, int] = {}
    users = []
    for index, key in zip(station.tolist(), keys, strict=True):
        visits[index, key] += 1
        users.append(numbers.setdefault((key, visits[index, key]), len(numbers)))
    return np.array(users)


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
