"""DeepMIMO v3: `params.mat`, and each station's users in chunks, `BS<b>_UE_<start>-<end>.mat`."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_PATHS, check_limit
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.readers.deepmimo.parameters import read_parameters
from beamcli.readers.deepmimo.scenario import (
    Scenario,
    Station,
    UserBlock,
    block_rows,
    check_parameters,
    files_by_station,
    padded,
    station_at,
    user_block,
)
from beamcli.readers.formats.arrays import check_shape, read_array, real
from beamcli.readers.formats.folders import File, Folder, digest_of, reading
from beamcli.readers.formats.matlab import read_variables

# The rows of a user's matrix.
_ROW_OF_FIELD = dict(zip(Paths._fields, (2, 0, 5, 6, 1, 3, 4), strict=True))
_DIRECT_ROW = 7
_CHUNK = re.compile(r"(?P<station>BS\d+)_UE_(?P<start>\d+)-(?P<end>\d+)\.mat")


class _Chunk(NamedTuple):
    start: int
    end: int
    file: File


class DeepMimoV3(Scenario):
    """Of a dual-polarised scenario, the vertical-to-vertical paths are read."""

    format = "DeepMIMO v3"

    def __init__(
        self, name: str, folder: Folder, wanted: Sequence[str], shared: File | None = None
    ) -> None:
        """`shared` is the params.mat that a time snapshot shares with the others."""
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
    """The station's files in order. They must hold every user exactly once."""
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
    """Cells, each a struct whose field `p` has a column per path, as (rows, users, slots)."""
    with reading(file):
        matrices = [np.ravel(cell["p"])[0] if cell.size else cell for cell in cells]
        counts = np.array([matrix.shape[1] if matrix.size else 0 for matrix in matrices])
        check_limit(f"Paths per user in {file}", counts.max(), MAX_PATHS)
        columns = [matrix[rows] for matrix in matrices if matrix.size]
        return padded(real(np.hstack([np.empty((len(rows), 0)), *columns]), file), counts)
