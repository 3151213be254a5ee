"""DeepMIMO v1 and v2: `<name>.params.mat`, and flat vectors `<name>.<b>.CIR.mat` and `.DoD.mat`."""

from collections.abc import Iterator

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
from beamcli.readers.formats.folders import File, Folder, digest_of

_VALUES_PER_PATH = 4


class DeepMimoV2(Scenario):
    """`prefix` starts every file's name, and may differ from the folder's."""

    format = "DeepMIMO v2"

    def __init__(self, name: str, folder: Folder, prefix: str) -> None:
        self.name = name
        self._parameters = folder.need(f"{prefix}.params.mat")
        self.frequency_hz, self._transmit_dbm, count, self.users = read_parameters(self._parameters)
        self._positions = folder.need(f"{prefix}.Loc.mat", f"{prefix}.RX_Loc.mat")
        station_file = folder.files.get(f"{prefix}.TX_Loc.mat")
        positions_m = self._read_positions(station_file, count) if station_file else [None] * count

        # Version 1 has no line-of-sight files. If one station has them, all must.
        kinds = ["CIR", "DoD"]
        if any(f"{prefix}.{index + 1}.LoS.mat" in folder.files for index in range(count)):
            kinds.append("LoS")
        else:
            self.format = "DeepMIMO v1"
        self._files = {
            f"BS{number}": {kind: folder.need(f"{prefix}.{number}.{kind}.mat") for kind in kinds}
            for number in range(1, count + 1)
        }
        self.stations = [
            station_at(station, position_m, station_file)
            for station, position_m in zip(self._files, positions_m, strict=True)
        ]
        shared = filter(None, [self._parameters, self._positions, station_file])
        own = (file for files in self._files.values() for file in files.values())
        self.digest = digest_of([*shared, *own])

    def blocks(self, station: Station) -> Iterator[UserBlock]:
        files = self._files[station.name]
        position_m = self._read_positions(self._positions, self.users)
        counts, (power_dbm, phase_deg) = self._read_paths(files["CIR"], [3, 1])
        angle_counts, angles_deg = self._read_paths(files["DoD"], [1, 2])
        if not np.array_equal(counts, angle_counts):
            raise BeamcliError(f"{files['CIR']} and {files['DoD']} list different paths.")
        direct = np.zeros(self.users, bool)
        if "LoS" in files:
            tags = real(read_array(files["LoS"]), files["LoS"]).ravel()
            check_shape(tags, (1 + self.users,), files["LoS"], self._parameters)
            direct = tags[1:] == 1

        values = np.vstack([power_dbm - np.float32(self._transmit_dbm), phase_deg, angles_deg])
        starts = np.concatenate([[0], counts.cumsum()])
        for rows in block_rows(self.users):
            paths = Paths(*padded(values[:, starts[rows.start] : starts[rows.stop]], counts[rows]))
            yield user_block(rows.start, position_m[rows], direct[rows], paths, files["CIR"])

    def _read_positions(self, file: File, count: int) -> np.ndarray:
        """Rows of (id, x, y, z, ...) as (count, 3)."""
        position_m = real(read_array(file), file)[:, 1:4]
        check_shape(position_m, (count, 3), file, self._parameters)
        return position_m

    def _read_paths(self, file: File, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Each user's number of paths, and the values at `places` in each path: (places, paths).

        The vector holds the number of users, then for each an id, a count and four values a path.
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
        return counts, vector[in_path].reshape(-1, _VALUES_PER_PATH)[:, places].T
