"""A ray-traced scenario, as every format's reader presents it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.limits import MAX_LINKS, MAX_STATIONS, check_limit
from beamcli.radio.paths import BASIC_FIELDS, DELAY_FIELDS, Paths
from beamcli.readers.formats.folders import natural_order

BLOCK_USERS = 8_192
# No real path comes near this, and powers far above it overflow.
_MAX_GAIN_DB = 200.0
_ROUNDING_DEG = 0.01

Files = TypeVar("Files")


@dataclass(frozen=True)
class Station:
    """A base station. `position_m` is (3,), or None where the files do not give it."""

    name: str
    position_m: np.ndarray | None = field(compare=False)


class UserBlock(NamedTuple):
    """Consecutive users as one station sees them. A user without a path has a row of NaN.

    user: int64 (users,), the index in the scenario, from 0.
    position_m: float32 (users, 3), or None.
    direct: bool (users, slots), which paths come straight from the station; or None if unknown.
    paths: (users, slots). The number of slots differs between blocks, and may be 0.
    """

    user: np.ndarray
    position_m: np.ndarray | None
    direct: np.ndarray | None
    paths: Paths


class Scenario(ABC):
    """Stations, users and the paths between them.

    `stations` are in natural order by name. `digest` hashes the contents of the files that can
    be read, and no others.
    """

    name: str
    format: str
    frequency_hz: float | None
    stations: list[Station]
    users: int
    digest: str

    @abstractmethod
    def blocks(self, station: Station, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        """Every user, in order, at most `BLOCK_USERS` at a time, with those `fields` of `Paths`."""


def files_by_station(
    names: Iterable[str], find: Callable[[str], Files], wanted: Sequence[str]
) -> dict[str, Files]:
    """The files that `find` gives for each station. Only one that is not wanted may lack some."""
    names = list(names)
    for name in wanted:
        if name not in names:
            raise unknown("station", name, sorted(names, key=natural_order))
    files = {}
    for name in names:
        try:
            files[name] = find(name)
        except BeamcliError as error:
            if name in wanted or (not wanted and not files):
                raise
            if not wanted:
                raise BeamcliError(
                    f"{error} To do without {name}, name the others with --bs."
                ) from error
    return files


def lacking(source: object, field: str) -> BeamcliError:
    """The refusal of a setting that needs a field of `Paths` which `source` does not have."""
    if field in DELAY_FIELDS:
        return BeamcliError(f"--bandwidth-mhz needs the paths' delays, and {source} is missing.")
    return BeamcliError(f"--user-antennas needs arrival angles, and {source} is missing.")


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
    first_user: int,
    position_m: np.ndarray | None,
    direct: np.ndarray | None,
    paths: Paths,
    source: object,
) -> UserBlock:
    """A block whose paths are each whole or all NaN. A gain of NaN or -inf marks an unused slot."""
    used = paths.gain_db > -np.inf
    paths = paths.map(lambda values: np.where(used, values, np.float32(np.nan)))
    whole = np.isfinite([*paths.given().values()]).all(axis=0) & (paths.gain_db < _MAX_GAIN_DB)
    zeniths_deg = [
        each for each in (paths.zenith_deg, paths.arrival_zenith_deg) if each is not None
    ]
    faults = {
        "a path whose power, phase, delay or angle is missing or impossible": used & ~whole,
        "a zenith outside 0 to 180 degrees. An elevation e from the horizon becomes 90 - e": (
            abs(np.hstack(zeniths_deg) - 90) > 90 + _ROUNDING_DEG
        ),
    }
    if position_m is not None:
        position_m = position_m.copy()
        faults["a position that is missing or impossible"] = ~np.isfinite(position_m)
    for fault, applies in faults.items():
        if applies.any():
            user = first_user + applies.any(axis=1).argmax()
            raise BeamcliError(f"{source}: user {user} has {fault}.")
    users = first_user + np.arange(len(used), dtype=np.int64)
    return UserBlock(users, position_m, None if direct is None else direct & used, paths)


def padded(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The users' paths end to end, (fields, paths), as float32 (fields, users, slots) with NaN."""
    used = np.arange(counts.max(initial=0)) < counts[:, None]
    table = np.full((len(values), *used.shape), np.nan, np.float32)
    table[:, used] = values
    return table
