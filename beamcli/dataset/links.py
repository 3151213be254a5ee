"""Links as runs know them: a random key each, seeded samples, and what results say of them."""

import hashlib

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.kernels.random import combine

_LINK_COLUMNS = ("station", "user", "position_m", "line_of_sight", "pass_index")
_SAMPLING = 2**62  # A repeat number that no run reaches.


def link_keys(seed: int, names: list[str], stations: np.ndarray, users: np.ndarray) -> np.ndarray:
    """A uint64 per link from (seed, station name, user), whatever else is in the cache or run."""
    hashes = (hashlib.sha256(f"{seed} {name}".encode()).digest()[:8] for name in names)
    station_keys = np.frombuffer(b"".join(hashes), "<u8")
    return np.asarray(combine(station_keys[stations], users))  # type: ignore[arg-type]


def keys_of(cache: Cache, rows: np.ndarray, seed: int) -> np.ndarray:
    stations, users = cache.read("station", rows), cache.read("user", rows)
    return link_keys(seed, cache.summary.stations, stations, users)


def sample(cache: Cache, rows: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
    """A uniform sample of `limit` of `rows`, ascending. A larger one contains every smaller one."""
    if limit is None or limit >= len(rows):
        return rows
    draws = combine(keys_of(cache, rows, seed), _SAMPLING)  # type: ignore[arg-type]
    return np.sort(rows[np.argpartition(draws, limit)[:limit]])


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices under `count`."""
    return np.arange(min(count, most)) * count // min(count, most)


def describe(cache: Cache, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Who and where the links are, as far as the cache knows."""
    return {name: cache.read(name, rows) for name in _LINK_COLUMNS if name in cache}
