"""DeepMIMO v1 and v2: `<name>.params.mat`, and flat vectors such as `<name>.<b>.CIR.mat`."""

from collections.abc import Iterator, Sequence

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
    files_by_station,
    lacking,
    padded,
    station_at,
    user_block,
)
from beamcli.readers.formats.arrays import check_shape, read_array, real
from beamcli.readers.formats.folders import File, Folder, digest_of

_VALUES_PER_PATH = 4
# Which of the four values of a path holds each field, by kind of file.
_PLACES = {
    "CIR": {"gain_db": 3, "phase_deg": 1, "delay_s": 2},
    "DoD": {"azimuth_deg": 1, "zenith_deg": 2},
    "DoA": {"arrival_azimuth_deg": 1, "arrival_zenith_deg": 2},
}


class DeepMimoV2(Scenario):
    """`prefix` starts every file's name, and may differ from the folder's."""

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
        """Some scenarios ship a copy of the users' positions in place of the stations'."""
        if file is None or np.array_equal(
            read_array(file)[:, 1:4], read_array(self._positions)[:, 1:4]
        ):
            return [None] * count
        return list(self._read_positions(file, count))

    def _read_positions(self, file: File, count: int) -> np.ndarray:
        """Rows of (id, x, y, z, ...) as (count, 3)."""
        position_m = real(read_array(file), file)[:, 1:4]
        check_shape(position_m, (count, 3), file, self._parameters)
        return position_m

    def _read_paths(
        self, file: File, places: dict[str, int]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each user's number of paths, and each field of `places` for all paths end to end.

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
        table = vector[in_path].reshape(-1, _VALUES_PER_PATH)
        return counts, {field: table[:, place] for field, place in places.items()}
