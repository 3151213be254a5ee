"""Paths that a program hands over as arrays, such as a ray tracer's output."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_LINKS, MAX_PATHS, check_limit
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.readers.deepmimo.scenario import (
    Scenario,
    Station,
    UserBlock,
    block_rows,
    lacking,
    user_block,
)
from beamcli.readers.formats.arrays import real
from beamcli.readers.formats.variables import Variable
from beamcli.readers.matrices import checked_positions_m


class PathArrays(Scenario):
    """The paths (users, slots) of each station, for the same users. A field may broadcast."""

    format = "Arrays of paths"
    frequency_hz = None

    def __init__(self, name: str, by_station: Mapping[str, Paths], positions: Any) -> None:
        self.name = name
        self._paths = {station: _checked(paths, station) for station, paths in by_station.items()}
        self.stations = [Station(station, None) for station in self._paths]
        counts = {len(paths.gain_db) for paths in self._paths.values()}
        if len(counts) > 1:
            raise BeamcliError(f"The stations must share their users, but have {sorted(counts)}.")
        self.users, self._position_m = counts.pop(), None
        digest = hashlib.sha256()
        if positions is not None:
            self._position_m = checked_positions_m(Variable.of("positions", positions), self.users)
            digest.update(self._position_m.tobytes())
        for station, paths in self._paths.items():
            for field, values in paths.given().items():
                digest.update(f"{station} {field} {values.shape}".encode() + values.tobytes())
        self.digest = digest.hexdigest()

    def blocks(self, station: Station, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        given = self._paths[station.name].given()
        for field in fields:
            if field not in given:
                raise lacking(f"Paths.{field}", field)
        paths = Paths(**{field: given[field] for field in fields})
        for rows in block_rows(self.users):
            position_m = None if self._position_m is None else self._position_m[rows]
            yield user_block(rows.start, position_m, None, paths.at(rows), station.name)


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
