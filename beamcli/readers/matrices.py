"""An array of channels or sweeps, with a name for each axis."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
from beamcli.readers.arrays import Variable, open_variables, pick
from beamcli.readers.files import File
from beamcli.readers.sweep_tables import columns_understood, table_positions
from beamcli.readers.sweeps import FARTHEST_M, Readings, check_bare_table, in_dbm, local_metres
from beamcli.readers.tables import TEXT_SUFFIXES, read_table
from beamcli.settings.reading import ReadingSettings

CHANNEL_AXES = ("users", "time", "subcarriers", "antennas", "user_antennas", "paths", "real_imag")
SWEEP_AXES = ("users", "beams", "user_beams", "real_imag")

_AXES = ("stations", *dict.fromkeys(CHANNEL_AXES + SWEEP_AXES))
_AVERAGED = " (averaged in power)"
_TREATMENTS = {"time": _AVERAGED, "subcarriers": _AVERAGED, "paths": " (summed)"}
_ORDER_SAMPLES = 100
# The other order of elements must focus more power by this share of the most that is possible.
_CLEARER_FOCUS = 0.03


@dataclass(frozen=True)
class Matrix:
    """`axes` names each axis of `values`, with "" for one of length 1 that needs no name.

    `imaginary` is the other part of channels that come in two arrays.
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
        """How many channels a user's power is averaged over."""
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
        """Runs of users, and their values.

        Those are channels (users, terms, antennas, user antennas), or else readings
        (users, beams, user beams).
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
                    values = values.reshape(len(values), self.terms, *values.shape[3:])
            yield users, values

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
    """`stations` gives each station's matrix, and its index along that matrix's stations."""

    name: str
    stations: dict[str, tuple[Matrix, int]]
    position_m: np.ndarray | None
    understood: tuple[str, ...]


def named_axes(values: Variable, given: str | None) -> tuple[str, ...]:
    """The axes that `--axes` names. Only a real table is taken as sweeps by beams without it."""
    if given is None:
        if values.is_complex or len(values.shape) > 2:
            kind = "complex" if values.is_complex else "real"
            raise BeamcliError(
                f"{values} is a {kind} array of shape {values.shape}. Name each axis with --axes, "
                "such as --axes users,antennas for channels, or users,beams,user_beams for sweeps."
            )
        if len(values.shape) < 2:
            raise BeamcliError(f"{values} has shape {values.shape}, not sweeps by beams.")
        return SWEEP_AXES[:2]
    names = [name.strip().lower().replace("-", "_") for name in given.split(",")]
    for name in names:
        if name not in _AXES:
            raise unknown("axis", name, _AXES)
    own = set(names) - {"stations"}
    channels = {"users", "antennas"} <= own <= set(CHANNEL_AXES)
    if len(set(names)) < len(names) or not (
        channels or {"users", "beams"} <= own <= set(SWEEP_AXES)
    ):
        raise BeamcliError(
            f"--axes {given} names neither channels (users, antennas, and perhaps "
            "user_antennas, subcarriers, time and paths) nor sweeps (users, beams, and "
            "perhaps user_beams). Name each once."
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
) -> tuple[Matrix, np.ndarray | None, tuple[str, ...]]:
    """The file's matrix, the positions that `--positions` gives, and how those were read."""
    variables = open_variables(path, stack)
    besides = [settings.imag, settings.positions]
    wants_complex = "antennas" in str(settings.axes) and not settings.imag
    if wants_complex and any(each.is_complex for each in variables.values()):
        besides += [name for name, each in variables.items() if not each.is_complex]
    values = pick(variables, settings.variable, path, besides)
    imaginary = None
    if settings.imag:
        imaginary = _companion("imag", settings.imag, variables, stack, settings.variable)
    matrix = Matrix(values, named_axes(values, settings.axes), imaginary)
    given = settings.positions or ""
    if Path(given).suffix.lower() in TEXT_SUFFIXES and given not in variables:
        places, understood = _table_of_positions(Path(given).expanduser(), settings)
        return matrix, checked_positions_m(places, matrix.size("users")), understood
    settings.refuse(("column",), "is for a table, and this source is an array")
    if not given:
        return matrix, None, ()
    places = _companion("positions", given, variables, stack, None)
    return matrix, checked_positions_m(places, matrix.size("users")), ()


def matrix_readings(
    matrix: Matrix, settings: ReadingSettings, position_m: np.ndarray | None
) -> Readings:
    """Unless its axes are named, the array must look like sweeps by beams."""
    label, stations, users = str(matrix.values), matrix.size("stations"), matrix.size("users")
    size_bytes = 8 * stations * users * matrix.user_values
    check_limit(f"Bytes of the sweeps in {label}", size_bytes, MAX_ARRAY_BYTES)
    values = np.vstack([block for index in range(stations) for _, block in matrix.blocks(index)])
    if not settings.axes:
        check_bare_table(values[..., 0].real, label)
    dbm, unit = in_dbm(values, settings, label)
    known = {"station": np.arange(1, stations + 1).astype(str).astype(object).repeat(users)}
    if position_m is not None:
        if len(position_m) != users:
            raise BeamcliError(f"{label} has {users:,} users, and not one for each position.")
        known["position_m"] = np.tile(position_m, (stations, 1))
    return Readings(label, "Array of sweeps", dbm, unit, known, (matrix.understood,))


def element_numbers(shape: tuple[int, int], order: str | None) -> np.ndarray:
    """For each of our elements of an array (across, up), its number in `order`.

    Ours run along the rows from the bottom, and `columns` down each column from the top.
    """
    across, up = shape
    numbers = np.arange(across * up)
    return numbers.reshape(across, up).T[::-1].ravel() if order == "columns" else numbers


def check_element_order(vectors: np.ndarray, shape: tuple[int, int], label: object) -> None:
    """Refuse channels or weights (count, elements) that plainly fit the other order better.

    A vector's focus is the share of its power that the best steered beam collects. On a square
    array the other order is a quarter turn, which keeps the focus. There the sign is that the best
    beams spread far more up and down than from side to side.
    """
    across, up = shape
    if min(shape) == 1:
        return
    vectors = vectors[:: 1 + len(vectors) // _ORDER_SAMPLES]

    def peak(vector: np.ndarray) -> tuple[float, ...]:
        """The focus, and the best beam's phase steps up and across, in turns."""
        panel = (vector / np.linalg.norm(vector)).reshape(up, across)
        gains = abs(np.fft.fft2(panel, (8 * up, 8 * across))) ** 2 / len(vector)
        return gains.max(), *np.divide(np.unravel_index(gains.argmax(), gains.shape), gains.shape)

    ours = np.array([peak(vector) for vector in vectors])
    theirs = np.array([peak(vector) for vector in vectors[:, element_numbers(shape, "columns")]])
    gain = theirs[:, 0] - ours[:, 0]
    sharper = gain.mean() > max(_CLEARER_FOCUS, 3 * gain.std() / np.sqrt(len(gain)))
    spread_up, spread_across = 1 - abs(np.exp(2j * np.pi * ours[:, 1:]).mean(axis=0))
    if sharper or (across == up and len(gain) >= 8 and spread_up > 2 * spread_across + 0.1):
        raise BeamcliError(
            f"{label} fits an array of {across}x{up} clearly better if its elements are numbered "
            "down each column, as Sionna and MATLAB do. Give --element-order columns, or "
            "--element-order rows if they do run along the rows."
        )


def checked_positions_m(places: Variable, users: int) -> np.ndarray:
    """x, y and perhaps z of each user, in rows or in columns, as float32 (users, 3)."""
    values = places.whole()
    values = values.reshape(users, -1) if values.shape[:1] == (users,) and values.size else values
    if values.ndim == 2 and len(values) != users:
        values = values.T
    if values.shape not in ((users, 2), (users, 3)) or places.is_complex:
        raise BeamcliError(
            f"{places} has shape {places.shape}, and is not x, y and perhaps z of {users:,} users."
        )
    if not (sound := (abs(values.astype(float)) < FARTHEST_M).all(axis=1)).all():
        raise BeamcliError(
            f"{places}: user {sound.argmin()} has no position, or an impossible one."
        )
    return np.pad(values.astype(np.float32), [(0, 0), (0, 3 - values.shape[1])])


def _companion(
    flag: str, given: str, beside: dict[str, Variable], stack: ExitStack, usual_name: str | None
) -> Variable:
    """A variable of the source's own file, or else the array in another file."""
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


def _table_of_positions(path: Path, settings: ReadingSettings) -> tuple[Variable, tuple[str]]:
    """Columns that are named for the coordinates, or else two or three that are only numbered."""
    table = read_table(File.on_disk(path))
    table.assign_roles(settings.column)
    known, told = table_positions(table)
    if "degrees" in known:
        known["position_m"] = local_metres(known["degrees"], path)
    elif not known:
        every = table.series(table.others)
        if len(every) != 1:
            raise table.lacks("columns x_m and y_m.", "x=NAME --column y=NAME")
        told = {"x, y and perhaps z": every[0].columns}
        values = known["position_m"] = table.numbers(every[0].columns)
        counts = values[0, 0] in (0, 1) and (values[:, 0] == values[0, 0] + np.arange(len(values)))
        if values.shape[1] > 2 and len(values) > 1 and np.all(counts):
            raise table.lacks(
                "names for its coordinates, as the first column may be an index.",
                "x=NAME --column y=NAME, and perhaps --column z=NAME",
            )
    return Variable.of(str(path), known["position_m"]), (columns_understood(table, told),)
