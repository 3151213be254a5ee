"""The reader of arrays that hold channels or sweeps, with a name for each axis."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.files import digest_of
from beamcli.limits import (
    MAX_ARRAY_BYTES,
    MAX_CHANNEL_VALUES,
    MAX_LINKS,
    MAX_MATRIX_BYTES,
    MAX_STATIONS,
    check_limit,
)
from beamcli.radio.codebook import batches
from beamcli.readers.arrays import ARRAY_SUFFIXES, Variable, open_variables, pick
from beamcli.readers.contents import Contents
from beamcli.readers.files import File, reading
from beamcli.readers.locate import Location, is_zip
from beamcli.readers.positions import Positions, positions_in_array, positions_in_table, to_metres
from beamcli.readers.sweeps import Readings, Sweeps
from beamcli.readers.tables import TEXT_SUFFIXES, read_table
from beamcli.readers.units import in_dbm, mean_dbm
from beamcli.readers.unnamed_columns import check_columns_are_beams, check_rows_are_sweeps
from beamcli.settings.reading import ReadingSettings

_CHANNEL_AXES = ("users", "time", "subcarriers", "antennas", "user_antennas", "paths", "real_imag")
_SWEEP_AXES = ("users", "time", "subcarriers", "beams", "user_beams", "real_imag")

_AXES = ("stations", *dict.fromkeys(_CHANNEL_AXES + _SWEEP_AXES))
_AXIS_WORDS = {axis: f"{axis} (averaged in power)" for axis in ("time", "subcarriers")}
_AXIS_WORDS["paths"] = "paths (summed)"
# These names may be given to several axes, such as the rows and columns of a grid of users.
_MERGEABLE_AXES = ("users", "beams")


@dataclass(frozen=True)
class Matrix:
    """An array with a name for each axis. An axis of length 1 may have the name "".

    `imaginary` is the imaginary part, if the channels come as two real arrays.
    """

    values: Variable
    axes: tuple[str, ...]
    imaginary: Variable | None = None

    def __post_init__(self) -> None:
        values, other = self.values, self.imaginary
        if not all(values.shape):
            raise BeamcliError(f"{values} is empty: its shape is {values.shape}.")
        check_limit(f"Users in {values}", self.size("users"), MAX_LINKS)
        check_limit(f"Stations in {values}", self.size("stations"), MAX_STATIONS)
        check_limit(f"Values for one user in {values}", self.user_values, MAX_CHANNEL_VALUES)
        size_bytes = math.prod(values.shape) * values.dtype.itemsize
        check_limit(f"Bytes of {values}", size_bytes, MAX_MATRIX_BYTES)
        if other and (other.shape != values.shape or other.is_complex):
            raise BeamcliError(
                f"--imag must be real and of shape {values.shape}, and {other} is not."
            )
        if "real_imag" in self.axes and self.size("real_imag") != 2:
            raise BeamcliError(f"{values} has shape {values.shape}, and real_imag must be 2 long.")
        imaginary_parts = self._imaginary_parts
        if imaginary_parts > 1 or (self.holds_channels and not imaginary_parts):
            raise BeamcliError(
                f"{values} has {'more than one' if imaginary_parts else 'no'} imaginary part. "
                "Channels are complex, or real with --imag, or real with the axis real_imag."
            )

    @property
    def _imaginary_parts(self) -> int:
        return [self.values.is_complex, bool(self.imaginary), "real_imag" in self.axes].count(True)

    @property
    def holds_channels(self) -> bool:
        return "antennas" in self.axes

    @property
    def user_values(self) -> int:
        return math.prod(self.values.shape) // (self.size("users") * self.size("stations"))

    @property
    def terms(self) -> int:
        """The number of subcarriers and times that a user's power is averaged over."""
        return self.size("time") * self.size("subcarriers")

    @property
    def understood(self) -> str:
        words = _AXIS_WORDS if self.holds_channels else _AXIS_WORDS | {"users": "sweeps"}
        axes = [f"{self.size(axis):,} {words.get(axis, axis)}" for axis in self.axes if axis]
        return f"Axes of {Path(self.values.label).name} taken as {', '.join(axes)}"

    def size(self, axis: str) -> int:
        """The length of an axis, or 1 if the array has no axis of that name."""
        return self.values.shape[self.axes.index(axis)] if axis in self.axes else 1

    def blocks(self, station: int) -> Iterator[tuple[slice, np.ndarray]]:
        """One station's users in batches: each batch's slice of the users, and its values.

        The values have the shape (users, times x subcarriers, antennas, user antennas). Sweeps have
        beams in place of antennas.
        """
        for users in batches(self.size("users"), max(self.user_values, 128)):
            parts = self._read(self.values, station, users)
            with np.errstate(over="ignore", invalid="ignore"):
                values = parts[..., 0].astype(complex if self._imaginary_parts else float)
                if self.imaginary:
                    values.imag = self._read(self.imaginary, station, users)[..., 0]
                elif "real_imag" in self.axes:
                    values.imag = parts[..., 1]
                if self.holds_channels:
                    values = values.sum(axis=-1) if self.size("paths") > 1 else values[..., 0]
            yield users, values.reshape(len(values), self.terms, *values.shape[3:])

    def digest(self) -> str:
        """A hash of the values, which is the same in every kind of file."""
        sizes = [self.size(axis) for axis in ("stations", "users", "antennas", "user_antennas")]
        digest = hashlib.sha256(str([*sizes[:2], self.terms, *sizes[2:]]).encode())
        for station in range(self.size("stations")):
            for _, values in self.blocks(station):
                digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def _read(self, variable: Variable, station: int, users: slice) -> np.ndarray:
        chosen: dict[str, slice | int] = {"users": users, "stations": station, "": 0}
        values = variable.read(tuple(chosen.get(axis, slice(None)) for axis in self.axes))
        stored = [axis for axis in self.axes if axis not in ("stations", "")]
        order = _CHANNEL_AXES if self.holds_channels else _SWEEP_AXES
        values = values.transpose([stored.index(axis) for axis in order if axis in stored])
        return values.reshape(len(values), *map(self.size, order[1:]))


class Channels(Contents):
    """A source of channels. `matrices` maps a station's name to a matrix and its index in that."""

    format = "Channel matrix"

    def __init__(self, name: str, by_station: dict[str, Matrix], positions: Positions) -> None:
        self.first, *others = self._distinct = list(by_station.values())
        for matrix in others:
            if (matrix.axes, matrix.values.shape) != (self.first.axes, self.first.values.shape):
                raise BeamcliError(f"{matrix.values} and {self.first.values} differ in shape.")
        self.matrices = {station: (matrix, 0) for station, matrix in by_station.items()}
        if "" in by_station:
            indices = range(self.first.size("stations"))
            self.matrices = {f"BS{index + 1}": (self.first, index) for index in indices}
        self.name, self.stations = name, dict.fromkeys(self.matrices)
        self.users, self.understood = self.first.size("users"), (self.first.understood,)
        self.position_m, self.origin_deg = to_metres(positions, name)

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        """A hash of all the channels. It is computed on first use, as it reads the whole file."""
        position_m = self.position_m
        places = None if position_m is None else hashlib.sha256(position_m.tobytes()).hexdigest()
        return digest_of([[*self.stations], [matrix.digest() for matrix in self._distinct], places])


def read_matrices(location: Location, settings: ReadingSettings) -> Contents | None:
    """The channels or sweeps in one array file, or in a file for each station."""
    if is_zip(location.path) or not (files := location.files(ARRAY_SUFFIXES)):
        return None
    matrices = {}
    for station, file in files.items():
        matrices[station], positions, told = open_matrix(file.path, settings, location.stack)
    contents = _contents(location.name, str(location.path), matrices, positions, settings)
    contents.understood += told
    return contents


def matrices_in_memory(
    name: str, by_station: dict[str, Any], places: Any, settings: ReadingSettings
) -> Contents:
    """Read channels or sweeps from arrays by station. The key "" stands for all stations."""
    for_files = ("variable", "column", "imag", "positions")
    settings.refuse(for_files, "is for reading a file, and the source is an array")
    matrices, positions = {}, {}
    for station, values in by_station.items():
        label = f"The array of {station}" if station else "The array"
        matrices[station] = matrix = _matrix(Variable.of(label, values), settings.axes)
    if places is not None:
        positions = positions_in_array(Variable.of("positions", places), matrix.size("users"))
    return _contents(name, name, matrices, positions, settings)


def _contents(
    name: str,
    label: str,
    matrices: dict[str, Matrix],
    positions: Positions,
    settings: ReadingSettings,
) -> Contents:
    first = next(iter(matrices.values()))
    if "" not in matrices and "stations" in first.axes:
        raise BeamcliError("Each station has an array of its own, so --axes cannot have stations.")
    if first.holds_channels:
        return Channels(name, matrices, positions)
    readings = {key: matrix_readings(matrices[key], settings, positions) for key in matrices}
    return Sweeps(name, label, readings, settings)


def _matrix(values: Variable, given: str | None, imaginary: Variable | None = None) -> Matrix:
    """Name the array's axes as `--axes` says. Axes with the same name are flattened into one."""
    axes = _named_axes(values, given)
    if all(axes.count(name) < 2 for name in _MERGEABLE_AXES):
        return Matrix(values, axes, imaginary)
    names = tuple(dict.fromkeys(axes))
    groups = [[place for place, axis in enumerate(axes) if axis == name] for name in names]

    def merged(part: Variable) -> Variable:
        with reading(part):
            array = part.whole().transpose([place for group in groups for place in group])
        shape = [math.prod(part.shape[place] for place in group) for group in groups]
        return Variable.of(part.label, array.reshape(shape))

    return Matrix(merged(values), names, imaginary and merged(imaginary))


def _named_axes(values: Variable, given: str | None) -> tuple[str, ...]:
    """Return each axis's name. Without `--axes`, the array must be real and (sweeps, beams)."""
    if given is None:
        if values.is_complex or len(values.shape) > 2:
            raise BeamcliError(
                f"{values} is a {'complex' if values.is_complex else 'real'} array of shape "
                f"{values.shape}. Name each axis with --axes, in order: users,antennas for "
                "channels, users,beams for sweeps, or users,beams,user_beams for sweeps of pairs. "
                "For a grid of users, name both of its axes users, as in beams,users,users, which "
                "reshapes them into one."
            )
        if len(values.shape) < 2:
            raise BeamcliError(f"{values} has shape {values.shape}, not sweeps by beams.")
        return "users", "beams"
    names = [name.strip().lower().replace("-", "_") for name in given.split(",")]
    for name in names:
        if name not in _AXES:
            raise unknown("axis", name, _AXES)
    own = set(names) - {"stations"}
    channels = {"users", "antennas"} <= own <= set(_CHANNEL_AXES)
    sweeps = {"users", "beams"} <= own <= set(_SWEEP_AXES)
    repeated = any(names.count(name) > 1 for name in names if name not in _MERGEABLE_AXES)
    if repeated or not (channels or sweeps):
        raise BeamcliError(
            f"--axes {given} names neither channels (users, antennas, and perhaps user_antennas "
            "and paths) nor sweeps (users, beams, and perhaps user_beams). Both may have stations, "
            "subcarriers and time. Only users and beams may be named twice."
        )
    if len(names) == len(values.shape):
        return tuple(names)
    if len(names) != sum(length != 1 for length in values.shape):
        raise BeamcliError(
            f"--axes names {len(names)} axes, but {values} has shape {values.shape}. Name each "
            f"that is longer than 1, from: {', '.join(_AXES)}."
        )
    return tuple("" if length == 1 else names.pop(0) for length in values.shape)


def open_matrix(
    path: Path, settings: ReadingSettings, stack: ExitStack
) -> tuple[Matrix, Positions, tuple[str, ...]]:
    """Return a file's matrix, any `--positions`, and sentences on how the positions were read."""
    variables = open_variables(path, stack)
    besides = [settings.imag, settings.positions]
    wants_complex = "antennas" in str(settings.axes) and not settings.imag
    if wants_complex and any(array.is_complex for array in variables.values()):
        besides += [name for name, array in variables.items() if not array.is_complex]
    values = pick(variables, settings.variable, path, besides)
    imaginary = None
    if settings.imag:
        imaginary = _companion("imag", settings.imag, variables, stack, settings.variable)
    matrix, given = _matrix(values, settings.axes, imaginary), settings.positions or ""
    users = matrix.size("users")
    if Path(given).suffix.lower() in TEXT_SUFFIXES and given not in variables:
        positions, summary = positions_in_table(Path(given).expanduser(), settings.column, users)
        return matrix, positions, (summary,)
    settings.refuse(("column",), "is for a table, and this source is an array")
    if not given:
        return matrix, {}, ()
    places = _companion("positions", given, variables, stack, None)
    return matrix, positions_in_array(places, users), ()


def matrix_readings(matrix: Matrix, settings: ReadingSettings, positions: Positions) -> Readings:
    """The readings in a matrix of sweeps. Powers are averaged over its subcarriers and times."""
    label, stations, users = str(matrix.values), matrix.size("stations"), matrix.size("users")
    size_bytes = 8 * stations * users * matrix.user_values
    check_limit(f"Bytes of the sweeps in {label}", size_bytes, MAX_ARRAY_BYTES)
    values = np.vstack([block for index in range(stations) for _, block in matrix.blocks(index)])
    if not settings.axes:
        first_rows = values[:500, 0, :, 0].real
        check_rows_are_sweeps(first_rows, users, label)
        check_columns_are_beams(first_rows, range(matrix.size("beams")), label, in_table=False)
    dbm, unit = in_dbm(values, settings, label)
    if matrix.terms > 1:
        cell = np.arange(dbm[:, :1].size).reshape(dbm[:, :1].shape)
        dbm = mean_dbm(dbm, cell, cell.size).reshape(cell.shape)
    known = {"station": np.arange(1, stations + 1).astype(str).astype(object).repeat(users)}
    for kind, places in positions.items():
        if len(places) != users:
            raise BeamcliError(f"{label} has {users:,} users, and not one for each position.")
        known[kind] = np.tile(places, (stations, 1))
    return Readings(label, "Array of sweeps", dbm[:, 0], unit, known, (matrix.understood,))


def _companion(
    flag: str, given: str, beside: dict[str, Variable], stack: ExitStack, usual_name: str | None
) -> Variable:
    """The array that a flag names: a variable of the source's own file, or another file."""
    if given in beside:
        return beside[given]
    path = Path(given).expanduser()
    if not path.is_file():
        raise unknown(f"file or variable for --{flag}", given, beside)
    if path.suffix.lower() in TEXT_SUFFIXES:
        table = read_table(File(path))
        return Variable.of(given, table.numbers(range(table.width)))
    variables = open_variables(path, stack)
    return pick(variables, usual_name if usual_name in variables else None, path)
