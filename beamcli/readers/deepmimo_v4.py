"""DeepMIMO v4: `params.json`, and a file per array for each transmitter and set of receivers.

Three of DeepMIMO's converters depart from the format, and `params.json` names the ray tracer:

- From Sionna, the phases lack the carrier's delay phase, -360 f delay. Also, each antenna of an
  array that was traced in full is a transmitter of its own.
- From MATLAB, the phases have the opposite sign, so a direct path has +360 f delay.
- From AODT, the `_el` angles are elevations from the horizon, and arrivals point along the ray.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_PATHS, MAX_TEXT_BYTES, check_limit
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.readers.arrays import check_shape, read_array, real
from beamcli.readers.contents import block_rows
from beamcli.readers.files import File, Folder, digest_of, natural_order
from beamcli.readers.scenario import (
    Scenario,
    UserBlock,
    check_parameters,
    files_by_station,
    lacking,
    station_position,
    user_block,
)

_REQUIRED_KEYS = ("power", "phase", "aod_az", "aod_el", "inter", "rx_pos", "tx_pos")
_OPTIONAL_KEYS = ("delay", "aoa_az", "aoa_el")
_KEY_OF_FIELD = dict(zip(Paths._fields, _REQUIRED_KEYS[:4] + _OPTIONAL_KEYS, strict=True))
_EXTENSIONS = ("mat", "npz", "npy")
_SIONNA, _MATLAB = "sionna ray tracing", "matlab ray tracing"
_AODT = "aerial omniverse digital twin"


class _PointSet(NamedTuple):
    id: int
    name: str
    points: int
    transmits: bool
    receives: bool
    antennas: int


class DeepMimoV4(Scenario):
    """A version 4 scenario. Its users are the points of the receive-only sets, in order of id."""

    format = "DeepMIMO v4"

    def __init__(self, name: str, folder: Folder, wanted: Sequence[str], parameters: File) -> None:
        self.name, self._parameters = name, parameters
        self.frequency_hz, tracer, sets = _read_parameters(self._parameters)
        station_sets = [points for points in sets if points.transmits]
        has_array = any(points.points > 1 and points.antennas > 1 for points in station_sets)
        if tracer == _SIONNA and has_array:
            # The converter allows only one station with several antennas. Its first one is kept.
            station_sets = [points._replace(points=1) for points in station_sets]
            self.understood += ("The transmitter's points are the antennas of one station",)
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
        self.stations = {}
        for station in sorted(self._files, key=natural_order):
            file = self._files[station][0]["tx_pos"]
            self.stations[station] = station_position(station, read_array(file, "tx_pos"), file)
        pairs = [pair for pairs in self._files.values() for pair in pairs]
        self.digest = digest_of([parameters, *(file for pair in pairs for file in pair.values())])
        uncorrected = tracer in (_SIONNA, _MATLAB) and not _has_our_phases(pairs, self.frequency_hz)
        self._lacks_delay_phase = uncorrected and tracer == _SIONNA
        self._has_opposite_phases = uncorrected and tracer == _MATLAB
        self._has_elevations = tracer == _AODT and not any(map(_has_zeniths, pairs))
        if self._lacks_delay_phase:
            self.understood += ("Sionna's phases lack the carrier's delay phase, so it was added",)
        if self._has_opposite_phases:
            self.understood += ("MATLAB's phases have the opposite sign, so they were negated",)
        if self._has_elevations:
            self.understood += ("AODT's elevations became zeniths, and its arrivals were reversed",)

    def blocks(self, station: str, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        first_user = 0
        for users, files in zip(self._user_sets, self._files[station], strict=True):
            yield from self._pair_blocks(files, fields, first_user, users.points)
            first_user += users.points

    def _pair_blocks(
        self, files: dict[str, File], fields: Sequence[str], first: int, users: int
    ) -> Iterator[UserBlock]:
        def read(key: str, shape: tuple[int, ...], source: File) -> np.ndarray:
            values = _read(files, key)
            check_shape(values, shape, files[key], source)
            return values

        for field in fields:
            if (key := _KEY_OF_FIELD[field]) not in files:
                raise lacking(f"the {key} file beside {files['power']}", field)
        position_m = read("rx_pos", (users, 3), self._parameters)
        power = files["power"]
        gain_db = _read(files, "power")
        slots = gain_db.shape[1] if gain_db.ndim > 1 else 1
        check_shape(gain_db, (users, slots), power, self._parameters)
        check_limit(f"Paths per user in {power}", slots, MAX_PATHS)
        direct = read("inter", gain_db.shape, power) == 0
        others = {field: read(_KEY_OF_FIELD[field], gain_db.shape, power) for field in fields[1:]}
        if self._lacks_delay_phase:
            if "delay" not in files:
                raise BeamcliError(f"Sionna's phases need the delay file beside {power}.")
            turns = read("delay", gain_db.shape, power).astype(float) * self.frequency_hz
            with np.errstate(invalid="ignore"):
                phase_deg = (others["phase_deg"] - 360 * turns + 180) % 360 - 180
            others["phase_deg"] = phase_deg.astype(np.float32)
        if self._has_opposite_phases:
            others["phase_deg"] = -others["phase_deg"]
        if self._has_elevations:
            others["zenith_deg"] = 90 - others["zenith_deg"]
            if "arrival_zenith_deg" in others:
                others["arrival_zenith_deg"] = 90 + others["arrival_zenith_deg"]
                others["arrival_azimuth_deg"] = others["arrival_azimuth_deg"] % 360 - 180
        paths = Paths(gain_db, **others)
        source = f"{power} and its sibling arrays"
        for rows in block_rows(users):
            start = first + rows.start
            yield user_block(start, position_m[rows], direct[rows], paths.at(rows), source)


def _read(files: dict[str, File], key: str, dtype: type = np.float32) -> np.ndarray:
    return real(read_array(files[key], key), files[key], dtype)


def _has_our_phases(pairs: list[dict[str, File]], frequency_hz: float) -> bool:
    """Whether the files' phases already follow beamcli's convention, judged by the direct paths.

    A direct path then has the phase -360 f delay, modulo 180 degrees, and not 0 or +360 f delay.
    """
    for files in (files for files in pairs if "delay" in files):
        phase_deg, delay_s, bounces = (
            _read(files, key, float) for key in ("phase", "delay", "inter")
        )
        for key, values in {"delay": delay_s, "inter": bounces}.items():
            check_shape(values, phase_deg.shape, files[key], files["phase"])
        if (direct := (bounces == 0) & (abs(phase_deg) < 1e9) & (abs(delay_s) < 1)).any():
            delay_phases_rad = 2 * np.pi * frequency_hz * np.outer([-1, 0, 1], delay_s[direct])
            offsets_rad = np.radians(phase_deg[direct]) - delay_phases_rad
            errors = np.median(abs(np.sin(offsets_rad)), axis=1)
            return bool(errors[0] < 0.05 and 2 * errors[0] < errors[1:].min())
    return False


def _has_zeniths(files: dict[str, File]) -> bool:
    """Whether some `_el` angle is over 90 degrees, which shows that the angles are zeniths."""
    return any((_read(files, key) > 90.01).any() for key in ("aod_el", "aoa_el") if key in files)


def _read_parameters(file: File) -> tuple[float, str, list[_PointSet]]:
    """Return the carrier frequency in Hz, the ray tracer's name, and the non-empty point sets."""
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
                    antennas=int(entry.get("num_ant") or 1),
                )
                for entry in parameters["txrx_sets"].values()
            ]
            frequency_hz = float(parameters["rt_params"]["frequency"])
            tracer = str(parameters["rt_params"].get("raytracer_name")).casefold()
        except KeyError as error:
            raise BeamcliError(f"{file} lacks {error}, which DeepMIMO v4 writes.") from error
    if len({points.id for points in sets}) < len(sets):
        raise BeamcliError(f"{file} gives two of its txrx_sets the same id.")
    return frequency_hz, tracer, sorted(points for points in sets if points.points > 0)


def _station_stems(sets: list[_PointSet], source: File) -> dict[str, str]:
    """Map each station's name to the text that identifies it in file names, such as t001_tx000.

    A station is named after its set of transmitters. The set's id is appended if other sets have
    the same name, and the transmitter's index is appended if the set has several.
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
