"""A ray-traced scenario, as every format's reader presents it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_LINKS, MAX_STATIONS, check_limit
from beamcli.radio.paths import Paths

BLOCK_USERS = 8_192
# No real path comes near this, and powers far above it overflow.
_MAX_GAIN_DB = 200.0


@dataclass(frozen=True)
class Station:
    """A base station. `position_m` is (3,), or None where the files do not give it."""

    name: str
    position_m: np.ndarray | None = field(compare=False)


class UserBlock(NamedTuple):
    """Consecutive users as one station sees them. A user without a path has a row of NaN.

    user: int64 (users,), the index in the scenario, from 0.
    position_m: float32 (users, 3).
    line_of_sight: bool (users,), whether one of the paths is direct.
    paths: (users, slots). The number of slots differs between blocks, and may be 0.
    """

    user: np.ndarray
    position_m: np.ndarray
    line_of_sight: np.ndarray
    paths: Paths


class Scenario(ABC):
    """Stations, users and the paths between them.

    `stations` are in natural order by name. `digest` hashes the contents of the files that are
    read, and no others.
    """

    name: str
    format: str
    frequency_hz: float
    stations: list[Station]
    users: int
    digest: str

    @abstractmethod
    def blocks(self, station: Station) -> Iterator[UserBlock]:
        """Every user, in order, at most `BLOCK_USERS` at a time."""


def check_parameters(source: object, frequency_hz: float, stations: int, users: int) -> None:
    """Refuse a parameter file that describes nothing, or too much."""
    if not 0 < frequency_hz < np.inf:
        raise BeamcliError(f"{source} gives a carrier frequency of {frequency_hz} Hz.")
    if stations < 1 or users < 1:
        raise BeamcliError(f"{source} lists {stations} stations and {users} users.")
    check_limit(f"Stations in {source}", stations, MAX_STATIONS)
    check_limit(f"Users in {source}", users, MAX_LINKS)


def station_at(name: str, position_m: np.ndarray | None, source: object) -> Station:
    """A station whose position, if it has one, is three finite numbers."""
    if position_m is None:
        return Station(name, None)
    if position_m.size != 3 or not np.isfinite(position_m).all():
        raise BeamcliError(f"{source} does not hold the x, y and z of station {name}.")
    return Station(name, position_m.flatten())


def block_rows(users: int) -> Iterator[slice]:
    """The rows of each block."""
    return (slice(start, min(start + BLOCK_USERS, users)) for start in range(0, users, BLOCK_USERS))


def user_block(
    first_user: int, position_m: np.ndarray, direct: np.ndarray, paths: Paths, source: object
) -> UserBlock:
    """A block whose paths are each whole or all NaN. A gain of NaN or -inf marks an unused slot."""
    used = paths.gain_db > -np.inf
    whole = np.isfinite(paths).all(axis=0) & (paths.gain_db < _MAX_GAIN_DB)
    for what, faulty in (
        ("a path whose power, phase or angle", (used & ~whole).any(axis=1)),
        ("a position that", ~np.isfinite(position_m).all(axis=1)),
    ):
        if faulty.any():
            user = first_user + faulty.argmax()
            raise BeamcliError(f"{source}: user {user} has {what} is missing or impossible.")
    return UserBlock(
        user=first_user + np.arange(len(used), dtype=np.int64),
        position_m=position_m.copy(),
        line_of_sight=direct & used.any(axis=1),
        paths=Paths(*(np.where(used, values, np.float32(np.nan)) for values in paths)),
    )


def padded(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The users' paths end to end, (fields, paths), as float32 (fields, users, slots) with NaN."""
    used = np.arange(counts.max(initial=0)) < counts[:, None]
    table = np.full((len(values), *used.shape), np.nan, np.float32)
    table[:, used] = values
    return table
