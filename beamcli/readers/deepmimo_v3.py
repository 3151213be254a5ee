"""DeepMIMO up to v3, in MATLAB files.

Version 3 has `params.mat`, and each station's users in chunks, `BS<b>_UE_<start>-<end>.mat`.
Versions 1 and 2 have `<name>.params.mat`, and flat vectors such as `<name>.<b>.CIR.mat`.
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
from beamcli.readers.files import File, Folder, digest_of, reading
from beamcli.readers.matlab import read_variables
from beamcli.readers.scenario import (
    Scenario,
    Station,
    UserBlock,
    block_rows,
    check_parameters,
    files_by_station,
    lacking,
    padded,
    station_at,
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


class Parameters(NamedTuple):
    """What a parameter file says. A path's gain in dB is its stored power minus `transmit_dbm`."""

    frequency_hz: float
    transmit_dbm: float
    stations: int
    users: int


def read_parameters(file: File) -> Parameters:
    """Read params.mat. Its `user_grids` lists each grid's first row, last row and row length."""
    variables = read_variables(file, [*_REQUIRED, "transmit_power"])
    if missing := [name for name in _REQUIRED if name not in variables]:
        raise BeamcliError(f"{file} lacks {', '.join(missing)}.")
    values = {name: real(value, file, np.float64) for name, value in variables.items()}
    with reading(file):
        grids = values["user_grids"][:, :3].tolist()
        parameters = Parameters(
            frequency_hz=values["carrier_freq"].item(),
            transmit_dbm=values["transmit_power"].item() if "transmit_power" in values else 0.0,
            stations=int(values["num_BS"].item()),
            users=sum(int((last - first + 1) * per_row) for first, last, per_row in grids),
        )
    if not abs(parameters.transmit_dbm) < 200:
        raise BeamcliError(f"{file} gives a transmit power of {parameters.transmit_dbm} dBm.")
    check_parameters(file, parameters.frequency_hz, parameters.stations, parameters.users)
    return parameters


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
        self.frequency_hz, self._transmit_dbm, stations, self.users = read_parameters(files[0])
        if shared:
            # Users come and go between snapshots, so only the files' names tell how many there are.
            ends = [int(match["end"]) for match in map(_CHUNK.fullmatch, folder.files) if match]
            self.users = max(ends, default=self.users)
            check_parameters(folder.path, self.frequency_hz, stations, self.users)
        names = [f"BS{index + 1}" for index in range(stations)]
        self._chunks = files_by_station(names, partial(_find_chunks, folder, self.users), wanted)
        self.stations = []
        for station, chunks in self._chunks.items():
            index = names.index(station)
            files += [chunk.file for chunk in chunks]
            source = chunks[0].file
            position_m = read_variables(source, ["tx_loc"]).get("tx_loc")
            if position_m is None and f"{station}_BS.mat" in folder.files:
                source = folder.need(f"{station}_BS.mat")
                files.append(source)
                position_m = read_array(source, "rx_locs")[index : index + 1, :3]
            position_m = None if position_m is None else real(position_m, source)
            self.stations.append(station_at(station, position_m, source))
        self.digest = digest_of(files)

    def blocks(self, station: Station, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        wanted_rows = [*(_ROW_OF_FIELD[field] for field in fields), _DIRECT_ROW]
        for start, end, file in self._chunks[station.name]:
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
        self.frequency_hz, self._transmit_dbm, count, self.users = read_parameters(self._parameters)
        self._positions = folder.need(f"{prefix}.Loc.mat", f"{prefix}.RX_Loc.mat")
        station_file = folder.files.get(f"{prefix}.TX_Loc.mat")
        positions_m = self._station_positions(station_file, count)

        # Version 1 has no line-of-sight files. If one station has them, all must.
        kinds = ["CIR", "DoD"]
        if any(f"{prefix}.{index + 1}.LoS.mat" in folder.files for index in range(count)):
            kinds.append("LoS")
        else:
            self.format = "DeepMIMO v1"

        def find(station: str) -> dict[str, File]:
            stem = f"{prefix}.{station.removeprefix('BS')}"
            optional = ["DoA"] if f"{stem}.DoA.mat" in folder.files else []
            return {kind: folder.need(f"{stem}.{kind}.mat") for kind in kinds + optional}

        names = [f"BS{index + 1}" for index in range(count)]
        self._files = files_by_station(names, find, wanted)
        self.stations = [
            station_at(station, position_m, station_file)
            for station, position_m in zip(names, positions_m, strict=True)
            if station in self._files
        ]
        shared = filter(None, [self._parameters, self._positions, station_file])
        own = (file for files in self._files.values() for file in files.values())
        self.digest = digest_of([*shared, *own])

    def blocks(self, station: Station, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        files = self._files[station.name]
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

    def _station_positions(self, file: File | None, count: int) -> list[np.ndarray | None]:
        """Return the stations' positions, all None if `file` is absent or repeats the users'."""
        if file is None or np.array_equal(
            read_array(file)[:, 1:4], read_array(self._positions)[:, 1:4]
        ):
            return [None] * count
        return list(self._read_positions(file, count))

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
