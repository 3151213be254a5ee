"""`Scenario`, the form in which every reader of ray tracing gives its propagation paths.

Two kinds need no file: `PathArrays` wraps paths in memory, and `SyntheticScenario` has random ones.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.files import digest_of
from beamcli.limits import MAX_LINKS, MAX_PATHS, MAX_STATIONS, check_limit
from beamcli.radio.paths import BASIC_FIELDS, DELAY_FIELDS, Paths
from beamcli.readers.arrays import Variable, real
from beamcli.readers.contents import Contents, block_rows
from beamcli.readers.locate import SYNTHETIC
from beamcli.readers.positions import positions_in_array, to_metres
from beamcli.settings.preparing import SyntheticSettings

# No real path comes near this, and powers far above it overflow.
_MAX_GAIN_DB = 200.0
_ROUNDING_DEG = 0.01
_SYNTHETIC_GAIN_DB = -100.0

Files = TypeVar("Files")


class UserBlock(NamedTuple):
    """Consecutive users as one station sees them. A user without a path has a row of NaN.

    user: int64 (users,), the index in the scenario, from 0.
    position_m: float32 (users, 3), or None.
    direct: bool (users, paths), which paths come straight from the station; or None if unknown.
    paths: fields (users, paths), padded with NaN. The width differs between blocks, and may be 0.
    """

    user: np.ndarray
    position_m: np.ndarray | None
    direct: np.ndarray | None
    paths: Paths


class Scenario(Contents, ABC):
    """Stations, users and the propagation paths between them."""

    @abstractmethod
    def blocks(self, station: str, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        """A station's users in order, a block at a time, with these `fields` of `Paths`."""


def files_by_station(
    names: Iterable[str], find: Callable[[str], Files], wanted: Sequence[str]
) -> dict[str, Files]:
    """Return each station's files, `find(name)`. Stations that `--bs` omits may lack files."""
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
    """The error for a flag that needs a field of `Paths` which `source` does not have."""
    if field in DELAY_FIELDS:
        return BeamcliError(f"--bandwidth-mhz needs the paths' delays, and {source} is missing.")
    return BeamcliError(f"--user-antennas needs arrival angles, and {source} is missing.")


def check_parameters(source: object, frequency_hz: float, stations: int, users: int) -> None:
    """Refuse a frequency that is not positive, and no or too many stations or users."""
    if not 0 < frequency_hz < np.inf:
        raise BeamcliError(f"{source} gives a carrier frequency of {frequency_hz} Hz.")
    if stations < 1 or users < 1:
        raise BeamcliError(f"{source} lists {stations} stations and {users} users.")
    check_limit(f"Stations in {source}", stations, MAX_STATIONS)
    check_limit(f"Users in {source}", users, MAX_LINKS)


def station_position(name: str, values: np.ndarray, source: object) -> np.ndarray:
    """Return a station's position (3,), or refuse `values` that are not three finite numbers."""
    position_m = real(values, source)
    if position_m.size != 3 or not np.isfinite(position_m).all():
        raise BeamcliError(f"{source} does not hold the x, y and z of station {name}.")
    return position_m.flatten()


def user_block(
    first_user: int,
    position_m: np.ndarray | None,
    direct: np.ndarray | None,
    paths: Paths,
    source: object,
) -> UserBlock:
    """Check and build a `UserBlock`. A path whose gain is NaN or -inf gets NaN in every field."""
    used = paths.gain_db > -np.inf
    paths = paths.map(lambda values: np.where(used, values, np.float32(np.nan)))
    whole = np.isfinite([*paths.given().values()]).all(axis=0) & (paths.gain_db < _MAX_GAIN_DB)
    zeniths_deg = [
        angle for angle in (paths.zenith_deg, paths.arrival_zenith_deg) if angle is not None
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
    """Split `values` (fields, all paths) by user into (fields, users, paths), padded with NaN.

    `counts` (users,) is each user's number of paths.
    """
    used = np.arange(counts.max(initial=0)) < counts[:, None]
    table = np.full((len(values), *used.shape), np.nan, np.float32)
    table[:, used] = values
    return table


class PathArrays(Scenario):
    """A scenario made of a `Paths` in memory for each station. A field may be a single number."""

    format = "Arrays of paths"

    def __init__(self, name: str, by_station: Mapping[str, Paths], positions: Any) -> None:
        self.name = name
        self._paths = {station: _checked(paths, station) for station, paths in by_station.items()}
        self.stations = dict.fromkeys(self._paths)
        counts = {len(paths.gain_db) for paths in self._paths.values()}
        if len(counts) > 1:
            raise BeamcliError(f"The stations must share their users, but have {sorted(counts)}.")
        self.users, self._position_m = counts.pop(), None
        digest = hashlib.sha256()
        if positions is not None:
            given = positions_in_array(Variable.of("positions", positions), self.users)
            self._position_m, _ = to_metres(given, "positions")
            digest.update(np.asarray(self._position_m).tobytes())
        for station, paths in self._paths.items():
            for field, values in paths.given().items():
                digest.update(f"{station} {field} {values.shape}".encode() + values.tobytes())
        self.digest = digest.hexdigest()

    def blocks(self, station: str, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        given = self._paths[station].given()
        for field in fields:
            if field not in given:
                raise lacking(f"Paths.{field}", field)
        paths = Paths(**{field: given[field] for field in fields})
        for rows in block_rows(self.users):
            position_m = None if self._position_m is None else self._position_m[rows]
            yield user_block(rows.start, position_m, None, paths.at(rows), station)


def _checked(paths: Paths, station: str) -> Paths:
    fields, shape = {}, np.shape(paths.gain_db)
    if len(shape) != 2:
        raise BeamcliError(f"The gain_db of {station} has shape {shape}, not users by paths.")
    check_limit(f"Users of {station}", shape[0], MAX_LINKS)
    check_limit(f"Paths per user of {station}", shape[1], MAX_PATHS)
    for field in dict.fromkeys([*BASIC_FIELDS, *paths.given()]):
        label = f"The {field} of {station}"
        values = real(Variable.of(label, getattr(paths, field)).whole(), label)
        if values.ndim and values.shape != shape:
            raise BeamcliError(f"{label} has shape {values.shape}, but gain_db has {shape}.")
        fields[field] = np.broadcast_to(values, shape)
    return Paths(**fields)


class SyntheticScenario(Scenario):
    """Random paths from one station to users without positions.

    Asking for more links or more paths leaves the earlier ones as they were.
    The first path has a gain of -100 dB and no delay. The others are weaker by a uniform share of
    `spread_db`, and later by a uniform share of `delay_spread_ns`. Phases and angles are uniform.
    """

    name = SYNTHETIC
    format = "Seeded paths"

    def __init__(self, settings: SyntheticSettings) -> None:
        self._settings = settings
        self.stations, self.users = {"BS1": None}, settings.links
        # Scenarios with the same seed share their first paths, so they count as one source.
        self.digest = digest_of([SYNTHETIC, settings.channel_seed])

    def blocks(self, station: str, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        seed, slots = self._settings.channel_seed, self._settings.paths
        streams = [np.random.default_rng([seed, slot]) for slot in range(slots)]
        for rows in block_rows(self.users):
            shape = rows.stop - rows.start, len(Paths._fields)
            shares = np.stack([stream.random(shape).T for stream in streams], -1)
            drawn = self._paths(dict(zip(Paths._fields, shares, strict=True)))
            paths = Paths(**{field: getattr(drawn, field).astype(np.float32) for field in fields})
            yield user_block(rows.start, None, None, paths, self.name)

    def _paths(self, uniform: dict[str, np.ndarray]) -> Paths:
        """Scale each field's uniform draws, which run from 0 to 1, to the field's range."""
        settings = self._settings
        later = np.arange(settings.paths) > 0

        def between(field: str, first: float, last: float) -> np.ndarray:
            return first + (last - first) * uniform[field]

        azimuth_deg = between("azimuth_deg", *settings.angles_deg)
        if (spread_deg := settings.angle_spread_deg) is not None:
            offset_deg = between("azimuth_deg", -spread_deg, spread_deg)
            azimuth_deg = azimuth_deg[:, :1] + later * offset_deg
        return Paths(
            gain_db=_SYNTHETIC_GAIN_DB - later * between("gain_db", 0, settings.spread_db),
            phase_deg=between("phase_deg", -180, 180),
            azimuth_deg=azimuth_deg,
            zenith_deg=between("zenith_deg", *settings.zeniths_deg),
            delay_s=later * between("delay_s", 0, 1e-9 * settings.delay_spread_ns),
            arrival_azimuth_deg=between("arrival_azimuth_deg", -180, 180),
            arrival_zenith_deg=180 - between("zenith_deg", *settings.zeniths_deg),
        )
