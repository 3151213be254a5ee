"""DeepMIMO v3: `params.mat`, and each station's users in chunks, `BS<b>_UE_<start>-<end>.mat`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_PATHS, check_limit
from beamcli.radio.paths import Paths
from beamcli.readers.deepmimo.parameters import read_parameters
from beamcli.readers.deepmimo.scenario import (
    Scenario,
    Station,
    UserBlock,
    block_rows,
    padded,
    station_at,
    user_block,
)
from beamcli.readers.formats.arrays import check_shape, read_array, real
from beamcli.readers.formats.folders import File, Folder, digest_of, reading
from beamcli.readers.formats.matlab import read_variables

# The rows of a user's matrix that hold power, phase, departure azimuth and zenith, and directness.
_ROWS = [2, 0, 5, 6, 7]


class _Chunk(NamedTuple):
    start: int
    end: int
    file: File


class DeepMimoV3(Scenario):
    """Of a dual-polarised scenario, the vertical-to-vertical paths are read."""

    format = "DeepMIMO v3"

    def __init__(self, name: str, folder: Folder) -> None:
        self.name = name
        files = [folder.need("params.mat")]
        self.frequency_hz, self._transmit_dbm, stations, self.users = read_parameters(files[0])
        self._chunks = {}
        self.stations = []
        for index in range(stations):
            station = f"BS{index + 1}"
            chunks = self._chunks[station] = _find_chunks(folder, station, self.users)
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

    def blocks(self, station: Station) -> Iterator[UserBlock]:
        for start, end, file in self._chunks[station.name]:
            variables = read_variables(file, ["channels", "channels_VV", "rx_locs"])
            cells = variables.get("channels", variables.get("channels_VV"))
            if cells is None or "rx_locs" not in variables:
                raise BeamcliError(f"{file} lacks {'channels' if cells is None else 'rx_locs'}.")
            cells, position_m = cells.ravel(), real(variables["rx_locs"], file)[:, :3]
            check_shape(cells, (end - start,), file, "its name")
            check_shape(position_m, (end - start, 3), file, "its name")
            for rows in block_rows(end - start):
                power_dbm, *others, direct = _path_table(cells[rows], file)
                paths = Paths(power_dbm - np.float32(self._transmit_dbm), *others)
                direct = (direct == 1).any(axis=1)
                yield user_block(start + rows.start, position_m[rows], direct, paths, file)


def _find_chunks(folder: Folder, station: str, users: int) -> list[_Chunk]:
    """The station's files in order. They must hold every user exactly once."""
    pattern = re.compile(rf"{station}_UE_(\d+)-(\d+)\.mat")
    matches = filter(None, map(pattern.fullmatch, folder.files))
    chunks = [_Chunk(int(match[1]), int(match[2]), folder.files[match[0]]) for match in matches]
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


def _path_table(cells: np.ndarray, file: File) -> np.ndarray:
    """Cells, each a struct whose field `p` has a column per path, as (5, users, slots)."""
    with reading(file):
        matrices = [np.ravel(cell["p"])[0] if cell.size else cell for cell in cells]
        counts = np.array([matrix.shape[1] if matrix.size else 0 for matrix in matrices])
        check_limit(f"Paths per user in {file}", counts.max(), MAX_PATHS)
        columns = [matrix[_ROWS] for matrix in matrices if matrix.size]
        return padded(real(np.hstack([np.empty((len(_ROWS), 0)), *columns]), file), counts)
