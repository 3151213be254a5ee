"""Random seeds for links, seeded samples of links, and the links' details that results store."""

import hashlib

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.kernels.random import combine

_LINK_COLUMNS = ("station", "user", "position_m", "line_of_sight", "pass_index")
# `sample` draws from the random stream of this repeat, which no run reaches.
_SAMPLING = 2**62


def link_keys(seed: int, names: list[str], stations: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Return a uint64 seed for each link: a hash of `seed`, its station's name and its user."""
    hashes = (hashlib.sha256(f"{seed} {name}".encode()).digest()[:8] for name in names)
    station_keys = np.frombuffer(b"".join(hashes), "<u8")
    return np.asarray(combine(station_keys[stations], users))  # type: ignore[arg-type]


def keys_of(cache: Cache, rows: np.ndarray, seed: int) -> np.ndarray:
    """Return the uint64 seed of the random streams of each link in `rows`."""
    stations, users = cache.read("station", rows), cache.read("user", rows)
    return link_keys(seed, cache.summary.stations, stations, users)


def sample(cache: Cache, rows: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
    """Draw `limit` of `rows` at random, and sort them. A larger sample includes a smaller one."""
    if limit is None or limit >= len(rows):
        return rows
    draws = combine(keys_of(cache, rows, seed), _SAMPLING)  # type: ignore[arg-type]
    return np.sort(rows[np.argpartition(draws, limit)[:limit]])


def evenly(count: int, most: int) -> np.ndarray:
    """Return up to `most` evenly spaced indices from `range(count)`."""
    return np.arange(min(count, most)) * count // min(count, most)


def describe(cache: Cache, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The links' station, user, position, line of sight and pass, where the cache has them."""
    return {name: cache.read(name, rows) for name in _LINK_COLUMNS if name in cache}
