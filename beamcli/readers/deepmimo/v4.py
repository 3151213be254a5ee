"""DeepMIMO v4: `params.json`, and a file per array for each transmitter and set of receivers."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_PATHS, MAX_TEXT_BYTES, check_limit
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.readers.deepmimo.scenario import (
    Scenario,
    Station,
    UserBlock,
    block_rows,
    check_parameters,
    files_by_station,
    lacking,
    station_at,
    user_block,
)
from beamcli.readers.formats.arrays import check_shape, read_array, real
from beamcli.readers.formats.folders import File, Folder, digest_of, natural_order

_REQUIRED_KEYS = ("power", "phase", "aod_az", "aod_el", "inter", "rx_pos", "tx_pos")
_OPTIONAL_KEYS = ("delay", "aoa_az", "aoa_el")
_KEY_OF_FIELD = dict(zip(Paths._fields, _REQUIRED_KEYS[:4] + _OPTIONAL_KEYS, strict=True))
_EXTENSIONS = ("mat", "npz", "npy")


class _PointSet(NamedTuple):
    id: int
    name: str
    points: int
    transmits: bool
    receives: bool


class DeepMimoV4(Scenario):
    """Users are the sets that only receive, in the order of their ids."""

    format = "DeepMIMO v4"

    def __init__(self, name: str, folder: Folder, wanted: Sequence[str]) -> None:
        self.name = name
        self._parameters = folder.need("params.json")
        self.frequency_hz, sets = _read_parameters(self._parameters)
        station_sets = [points for points in sets if points.transmits]
        self._user_sets = [points for points in sets if points.receives and not points.transmits]
        self.users = sum(points.points for points in self._user_sets)
        stations = sum(points.points for points in station_sets)
        check_parameters(self._parameters, self.frequency_hz, stations, self.users)

        stems = _station_stems(station_sets, self._parameters)
        self._files = files_by_station(
            stems,
            lambda name: [_pair_files(folder, stems[name], users) for users in self._user_sets],
            wanted,
        )
        self.stations = []
        for station in sorted(self._files, key=natural_order):
            file = self._files[station][0]["tx_pos"]
            self.stations.append(station_at(station, real(read_array(file, "tx_pos"), file), file))
        pairs = (pair for pairs in self._files.values() for pair in pairs)
        self.digest = digest_of(
            [self._parameters, *(file for pair in pairs for file in pair.values())]
        )

    def blocks(self, station: Station, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        first_user = 0
        for users, files in zip(self._user_sets, self._files[station.name], strict=True):
            yield from self._pair_blocks(files, fields, first_user, users.points)
            first_user += users.points

    def _pair_blocks(
        self, files: dict[str, File], fields: Sequence[str], first: int, users: int
    ) -> Iterator[UserBlock]:
        def read(key: str, shape: tuple[int, ...], source: File) -> np.ndarray:
            values = real(read_array(files[key], key), files[key])
            check_shape(values, shape, files[key], source)
            return values

        for field in fields:
            if (key := _KEY_OF_FIELD[field]) not in files:
                raise lacking(f"the {key} file beside {files['power']}", field)
        position_m = read("rx_pos", (users, 3), self._parameters)
        power = files["power"]
        gain_db = real(read_array(power, "power"), power)
        slots = gain_db.shape[1] if gain_db.ndim > 1 else 1
        check_shape(gain_db, (users, slots), power, self._parameters)
        check_limit(f"Paths per user in {power}", slots, MAX_PATHS)
        direct = read("inter", gain_db.shape, power) == 0
        others = {field: read(_KEY_OF_FIELD[field], gain_db.shape, power) for field in fields[1:]}
        paths = Paths(gain_db, **others)
        source = f"{power} and its sibling arrays"
        for rows in block_rows(users):
            yield user_block(
                first + rows.start, position_m[rows], direct[rows], paths.at(rows), source
            )


def _read_parameters(file: File) -> tuple[float, list[_PointSet]]:
    """The carrier frequency in Hz, and the sets that have points, by id."""
    with file.open(MAX_TEXT_BYTES) as stream:
        parameters = json.load(stream)
        try:
            sets = [
                _PointSet(
                    id=int(entry["id"]),
                    name=str(entry.get("name") or f"set{entry['id']}"),
                    points=int(entry["num_points"]),
                    transmits=bool(entry["is_tx"]),
                    receives=bool(entry["is_rx"]),
                )
                for entry in parameters["txrx_sets"].values()
            ]
            frequency_hz = float(parameters["rt_params"]["frequency"])
        except KeyError as error:
            raise BeamcliError(f"{file} lacks {error}, which DeepMIMO v4 writes.") from error
    if len({points.id for points in sets}) < len(sets):
        raise BeamcliError(f"{file} gives two of its txrx_sets the same id.")
    return frequency_hz, sorted(points for points in sets if points.points > 0)


def _station_stems(sets: list[_PointSet], source: File) -> dict[str, str]:
    """Each station's name, and its part of a file's name.

    A name gains its set's id if sets share it, and the point's index if the set has several.
    """
    uses = Counter(points.name for points in sets)
    stems = {}
    for points in sets:
        set_name = points.name if uses[points.name] == 1 else f"{points.name}_set{points.id}"
        for index in range(points.points):
            name = set_name if points.points == 1 else f"{set_name}_{index}"
            if name in stems:
                raise BeamcliError(f"{source} gives two stations the name {name}. Rename a set.")
            stems[name] = f"t{points.id:03}_tx{index:03}"
    return stems


def _pair_files(folder: Folder, stem: str, users: _PointSet) -> dict[str, File]:
    files = {}
    for key in _REQUIRED_KEYS + _OPTIONAL_KEYS:
        names = [f"{key}_{stem}_r{users.id:03}.{ending}" for ending in _EXTENSIONS]
        if key in _REQUIRED_KEYS or folder.files.keys() & names:
            files[key] = folder.need(*names)
    return files
