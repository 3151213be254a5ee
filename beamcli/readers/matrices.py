"""The reader of arrays that hold channels or sweeps, with a name for each axis."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError, unknown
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
from beamcli.readers.files import File, reading
from beamcli.readers.locate import Location, is_zip
from beamcli.readers.positions import Positions, positions_in_array, positions_in_table
from beamcli.readers.sweeps import Readings, Sweeps, sweeps_of
from beamcli.readers.tables import TEXT_SUFFIXES, read_table
from beamcli.readers.units import in_dbm, mean_dbm
from beamcli.readers.unnamed_columns import check_columns_are_beams, check_rows_are_sweeps
from beamcli.settings.reading import ReadingSettings

CHANNEL_AXES = ("users", "time", "subcarriers", "antennas", "user_antennas", "paths", "real_imag")
SWEEP_AXES = ("users", "time", "subcarriers", "beams", "user_beams", "real_imag")

_AXES = ("stations", *dict.fromkeys(CHANNEL_AXES + SWEEP_AXES))
_AVERAGED = " (averaged in power)"
_TREATMENTS = {"time": _AVERAGED, "subcarriers": _AVERAGED, "paths": " (summed)"}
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
        imaginary_parts = values.is_complex + bool(other) + ("real_imag" in self.axes)
        if imaginary_parts > 1 or (self.holds_channels and not imaginary_parts):
            raise BeamcliError(
                f"{values} has {'more than one' if imaginary_parts else 'no'} imaginary part. "
                "Channels are complex, or real with --imag, or real with the axis real_imag."
            )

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
        axes = [
            f"{self.size(axis):,} {axis}{_TREATMENTS.get(axis, '')}" for axis in self.axes if axis
        ]
        return f"Axes of {Path(self.values.label).name} taken as {', '.join(axes)}"

    def size(self, axis: str) -> int:
        """The length of an axis, or 1 if there is none of that name."""
        return self.values.shape[self.axes.index(axis)] if axis in self.axes else 1

    def blocks(self, station: int) -> Iterator[tuple[slice, np.ndarray]]:
        """One station's users in batches: each batch's slice of the users, and its values.

        The values have the shape (users, times x subcarriers, antennas, user antennas). Sweeps have
        beams in place of antennas.
        """
        for users in batches(self.size("users"), max(self.user_values, 128)):
            parts = self._read(self.values, station, users)
            in_two = self.imaginary or "real_imag" in self.axes
            with np.errstate(over="ignore", invalid="ignore"):
                values = parts[..., 0].astype(
                    complex if in_two or self.values.is_complex else float
                )
                if self.imaginary:
                    parts = self._read(self.imaginary, station, users)
                if in_two:
                    values.imag = parts[..., -1]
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
        order = CHANNEL_AXES if self.holds_channels else SWEEP_AXES
        values = values.transpose([stored.index(axis) for axis in order if axis in stored])
        return values.reshape(len(values), *map(self.size, order[1:]))


class Channels(NamedTuple):
    """A source of channels. `stations` maps a name to a matrix and the station's index in it."""

    name: str
    stations: dict[str, tuple[Matrix, int]]
    positions: Positions | None
    understood: tuple[str, ...]


def read_matrices(location: Location, settings: ReadingSettings) -> Channels | Sweeps | None:
    """The channels or sweeps in one array file, or in a file for each station."""
    if is_zip(location.path) or not (files := location.files(ARRAY_SUFFIXES)):
        return None
    matrices = {}
    for station, file in files.items():
        matrices[station], positions, told = open_matrix(Path(file.label), settings, location.stack)
    contents = _contents(location.name, str(location.path), matrices, positions, settings)
    return contents._replace(understood=contents.understood + told)


def matrices_in_memory(
    name: str, by_station: dict[str, Any], places: Any, settings: ReadingSettings
) -> Channels | Sweeps:
    """Read channels or sweeps from arrays by station. The key "" stands for all stations."""
    for_files = ("variable", "column", "imag", "positions")
    settings.refuse(for_files, "is for reading a file, and the source is an array")
    matrices, positions = {}, None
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
    positions: Positions | None,
    settings: ReadingSettings,
) -> Channels | Sweeps:
    first = next(iter(matrices.values()))
    if "" not in matrices and "stations" in first.axes:
        raise BeamcliError("Each station has an array of its own, so --axes cannot have stations.")
    if not first.holds_channels:
        readings = {key: matrix_readings(matrices[key], settings, positions) for key in matrices}
        return sweeps_of(name, label, readings, settings)
    for matrix in matrices.values():
        if (matrix.axes, matrix.values.shape) != (first.axes, first.values.shape):
            raise BeamcliError(f"{matrix.values} and {first.values} differ in shape.")
    stations = {station: (matrix, 0) for station, matrix in matrices.items()}
    if "" in matrices:
        stations = {f"BS{index + 1}": (first, index) for index in range(first.size("stations"))}
    return Channels(name, stations, positions, (first.understood,))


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
    channels = {"users", "antennas"} <= own <= set(CHANNEL_AXES)
    sweeps = {"users", "beams"} <= own <= set(SWEEP_AXES)
    if any(names.count(name) > 1 for name in {*names} - {*_MERGEABLE_AXES}) or not (
        channels or sweeps
    ):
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
) -> tuple[Matrix, Positions | None, tuple[str, ...]]:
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
    places = _companion("positions", given, variables, stack, None) if given else None
    return matrix, places and positions_in_array(places, users), ()


def matrix_readings(
    matrix: Matrix, settings: ReadingSettings, positions: Positions | None
) -> Readings:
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
    readings = Readings(label, "Array of sweeps", dbm[:, 0], unit, known, (matrix.understood,))
    if positions is None:
        return readings
    if len(positions.position_m) != users:
        raise BeamcliError(f"{label} has {users:,} users, and not one for each position.")
    known["metres"] = np.tile(positions.position_m, (stations, 1))
    return readings._replace(origin_deg=positions.origin_deg)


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
        table = read_table(File.on_disk(path))
        return Variable.of(given, table.numbers(range(table.width)))
    variables = open_variables(path, stack)
    return pick(variables, usual_name if usual_name in variables else None, path)
