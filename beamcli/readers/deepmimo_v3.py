"""DeepMIMO up to v3, in MATLAB files.

Version 3 has `params.mat`, and each station's users in chunks, `BS<b>_UE_<start>-<end>.mat`.
Versions 1 and 2 have `<name>.params.mat`, and flat vectors such as `<name>.<b>.CIR.mat`.
In both, a path's gain in dB is its stored power minus the parameter file's transmit power.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_PATHS, check_limit
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.readers.arrays import check_shape, read_array, real
from beamcli.readers.contents import block_rows
from beamcli.readers.files import File, Folder, digest_of, reading
from beamcli.readers.matlab import read_variables
from beamcli.readers.scenario import (
    Scenario,
    UserBlock,
    check_parameters,
    files_by_station,
    lacking,
    padded,
    station_position,
    user_block,
)

_REQUIRED = ("carrier_freq", "num_BS", "user_grids")

# The row that holds each field of `Paths` in a user's matrix, which has a column for each path.
_ROW_OF_FIELD = dict(zip(Paths._fields, (2, 0, 5, 6, 1, 3, 4), strict=True))
_DIRECT_ROW = 7
_CHUNK = re.compile(r"(?P<station>BS\d+)_UE_(?P<start>\d+)-(?P<end>\d+)\.mat")

_VALUES_PER_PATH = 4
# Which of the four values of a path holds each field, by kind of file.
_PLACES = {
    "CIR": {"gain_db": 3, "phase_deg": 1, "delay_s": 2},
    "DoD": {"azimuth_deg": 1, "zenith_deg": 2},
    "DoA": {"arrival_azimuth_deg": 1, "arrival_zenith_deg": 2},
}


def _read_parameters(file: File) -> tuple[float, float, list[str], int]:
    """Return the frequency in Hz, the transmit power in dBm, the stations and the number of users.

    `user_grids` lists each grid's first row, last row and row length.
    """
    variables = read_variables(file, [*_REQUIRED, "transmit_power"])
    if missing := [name for name in _REQUIRED if name not in variables]:
        raise BeamcliError(f"{file} lacks {', '.join(missing)}.")
    values = {name: real(value, file, np.float64) for name, value in variables.items()}
    with reading(file):
        frequency_hz, stations = values["carrier_freq"].item(), int(values["num_BS"].item())
        transmit_dbm = values["transmit_power"].item() if "transmit_power" in values else 0.0
        grids = values["user_grids"][:, :3].tolist()
        users = sum(int((last - first + 1) * per_row) for first, last, per_row in grids)
    if not abs(transmit_dbm) < 200:
        raise BeamcliError(f"{file} gives a transmit power of {transmit_dbm} dBm.")
    check_parameters(file, frequency_hz, stations, users)
    return frequency_hz, transmit_dbm, [f"BS{index + 1}" for index in range(stations)], users


class _Chunk(NamedTuple):
    start: int
    end: int
    file: File


class DeepMimoV3(Scenario):
    """A version 3 scenario. With dual polarisation, the vertical-to-vertical paths are read."""

    format = "DeepMIMO v3"

    def __init__(
        self, name: str, folder: Folder, wanted: Sequence[str], shared: File | None = None
    ) -> None:
        """For a time snapshot, `shared` is the params.mat in the folder above it."""
        self.name = name
        files = [shared or folder.need("params.mat")]
        self.frequency_hz, self._transmit_dbm, names, self.users = _read_parameters(files[0])
        if shared:
            # Users come and go between snapshots, so only the files' names tell how many there are.
            ends = [int(match["end"]) for match in map(_CHUNK.fullmatch, folder.files) if match]
            self.users = max(ends, default=self.users)
            check_parameters(folder.path, self.frequency_hz, len(names), self.users)
        self._chunks = files_by_station(names, partial(_find_chunks, folder, self.users), wanted)
        self.stations = dict.fromkeys(self._chunks)
        for station, chunks in self._chunks.items():
            files += [chunk.file for chunk in chunks]
            if stored := read_variables(chunks[0].file, ["tx_loc"]):
                self.stations[station] = station_position(station, stored["tx_loc"], chunks[0].file)
            elif file := folder.files.get(f"{station}_BS.mat"):
                index = names.index(station)
                position_m = read_array(file, "rx_locs")[index : index + 1, :3]
                self.stations[station] = station_position(station, position_m, file)
                files.append(file)
        self.digest = digest_of(files)

    def blocks(self, station: str, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        wanted_rows = [*(_ROW_OF_FIELD[field] for field in fields), _DIRECT_ROW]
        for start, end, file in self._chunks[station]:
            variables = read_variables(file, ["channels", "channels_VV", "rx_locs"])
            cells = variables.get("channels", variables.get("channels_VV"))
            if cells is None or "rx_locs" not in variables:
                raise BeamcliError(f"{file} lacks {'channels' if cells is None else 'rx_locs'}.")
            cells, position_m = cells.ravel(), real(variables["rx_locs"], file)[:, :3]
            check_shape(cells, (end - start,), file, "its name")
            check_shape(position_m, (end - start, 3), file, "its name")
            for rows in block_rows(end - start):
                *values, direct = _path_table(cells[rows], wanted_rows, file)
                values[0] -= np.float32(self._transmit_dbm)
                paths = Paths(**dict(zip(fields, values, strict=True)))
                yield user_block(start + rows.start, position_m[rows], direct == 1, paths, file)


def _find_chunks(folder: Folder, users: int, station: str) -> list[_Chunk]:
    """A station's files of users, in order. Together they must hold every user exactly once."""
    chunks = [
        _Chunk(int(match["start"]), int(match["end"]), folder.files[match[0]])
        for match in map(_CHUNK.fullmatch, folder.files)
        if match and match["station"] == station
    ]
    chunks.sort(key=lambda chunk: (chunk.start, chunk.end))
    ends = [0, *(chunk.end for chunk in chunks)]
    starts = [*(chunk.start for chunk in chunks), users]
    for index, (end, start) in enumerate(zip(ends, starts, strict=True)):
        if end < start:
            folder.need(f"{station}_UE_{end}-{start}.mat")
        if end != start:
            raise BeamcliError(
                f"{chunks[index - 1].file} runs into the next chunk, "
                f"or past the {users:,} users of params.mat."
            )
    return chunks


def _path_table(cells: np.ndarray, rows: list[int], file: File) -> np.ndarray:
    """Gather `rows` of each user's path matrix `p` into (rows, users, paths), padded with NaN."""
    with reading(file):
        matrices = [np.ravel(cell["p"])[0] if cell.size else cell for cell in cells]
        counts = np.array([matrix.shape[1] if matrix.size else 0 for matrix in matrices])
        check_limit(f"Paths per user in {file}", counts.max(), MAX_PATHS)
        columns = [matrix[rows] for matrix in matrices if matrix.size]
        return padded(real(np.hstack([np.empty((len(rows), 0)), *columns]), file), counts)


class DeepMimoV2(Scenario):
    """A version 1 or 2 scenario, in which every file's name starts with `prefix`."""

    format = "DeepMIMO v2"

    def __init__(self, name: str, folder: Folder, prefix: str, wanted: Sequence[str]) -> None:
        self.name = name
        self._parameters = folder.need(f"{prefix}.params.mat")
        self.frequency_hz, self._transmit_dbm, names, self.users = _read_parameters(
            self._parameters
        )
        self._positions = folder.need(f"{prefix}.Loc.mat", f"{prefix}.RX_Loc.mat")

        # Version 1 has no line-of-sight files. If one station has them, all must.
        kinds = ["CIR", "DoD"]
        if any(f"{prefix}.{index + 1}.LoS.mat" in folder.files for index in range(len(names))):
            kinds.append("LoS")
        else:
            self.format = "DeepMIMO v1"

        def find(station: str) -> dict[str, File]:
            stem = f"{prefix}.{station.removeprefix('BS')}"
            optional = ["DoA"] if f"{stem}.DoA.mat" in folder.files else []
            return {kind: folder.need(f"{stem}.{kind}.mat") for kind in kinds + optional}

        self._files = files_by_station(names, find, wanted)
        self.stations = dict.fromkeys(self._files)
        station_file = folder.files.get(f"{prefix}.TX_Loc.mat")
        # In some scenarios this file only repeats the users' positions.
        if station_file and not np.array_equal(
            read_array(station_file)[:, 1:4], read_array(self._positions)[:, 1:4]
        ):
            positions_m = self._read_positions(station_file, len(names))
            for station in self.stations:
                position_m = positions_m[names.index(station)]
                self.stations[station] = station_position(station, position_m, station_file)
        shared = filter(None, [self._parameters, self._positions, station_file])
        own = (file for files in self._files.values() for file in files.values())
        self.digest = digest_of([*shared, *own])

    def blocks(self, station: str, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        files = self._files[station]
        position_m = self._read_positions(self._positions, self.users)
        counts, values = self._read_paths(files["CIR"], _PLACES["CIR"])
        values["gain_db"] -= np.float32(self._transmit_dbm)
        for kind in ["DoD", "DoA"] if "arrival_zenith_deg" in fields else ["DoD"]:
            if kind not in files:
                raise lacking(f"the {kind} file beside {files['CIR']}", "arrival_zenith_deg")
            angle_counts, angles_deg = self._read_paths(files[kind], _PLACES[kind])
            if not np.array_equal(counts, angle_counts):
                raise BeamcliError(f"{files['CIR']} and {files[kind]} list different paths.")
            values |= angles_deg
        in_sight = np.zeros(self.users, bool)
        if "LoS" in files:
            tags = real(read_array(files["LoS"]), files["LoS"]).ravel()
            check_shape(tags, (1 + self.users,), files["LoS"], self._parameters)
            in_sight = tags[1:] == 1

        table = np.vstack([values[field] for field in (*fields, "delay_s")])
        starts = np.concatenate([[0], counts.cumsum()])
        for rows in block_rows(self.users):
            *own, delay_s = padded(table[:, starts[rows.start] : starts[rows.stop]], counts[rows])
            paths = Paths(**dict(zip(fields, own, strict=True)))
            # The files say only that a user has a direct path, which must be the first to arrive.
            first = delay_s == np.fmin.reduce(delay_s, axis=1, initial=np.inf, keepdims=True)
            direct = first & in_sight[rows, None]
            yield user_block(rows.start, position_m[rows], direct, paths, files["CIR"])

    def _read_positions(self, file: File, count: int) -> np.ndarray:
        """The positions (count, 3) in a file whose rows are id, x, y, z and perhaps more."""
        position_m = real(read_array(file), file)[:, 1:4]
        check_shape(position_m, (count, 3), file, self._parameters)
        return position_m

    def _read_paths(
        self, file: File, places: dict[str, int]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return each user's number of paths, and each field's values for all users' paths in turn.

        The file is one vector: the number of users, and then for each user an id, a number of paths
        and four values per path. `places` says which of the four values holds each field.
        """
        vector = real(read_array(file), file).ravel()
        counts = np.zeros(self.users, np.int64)
        in_path = np.ones(len(vector), bool)
        in_path[:1], cursor = False, 1
        for user in range(self.users):
            count = vector.item(cursor + 1) if cursor + 1 < len(vector) else np.nan
            if not (count >= 0 and count.is_integer()):
                raise BeamcliError(f"{file} breaks off at user {user:,} of {self.users:,}.")
            check_limit(f"Paths per user in {file}", int(count), MAX_PATHS)
            counts[user], in_path[cursor : cursor + 2] = count, False
            cursor += 2 + _VALUES_PER_PATH * int(count)
        if cursor != len(vector):
            raise BeamcliError(f"{file} does not hold the {self.users:,} users of its params file.")
        table = vector[in_path].reshape(-1, _VALUES_PER_PATH)
        return counts, {field: table[:, place] for field, place in places.items()}
