"""An array of channels or sweeps, with a name for each axis."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.limits import (
    MAX_CHANNEL_VALUES,
    MAX_LINKS,
    MAX_MATRIX_BYTES,
    MAX_STATIONS,
    check_limit,
)
from beamcli.radio.codebook import batches
from beamcli.readers.formats.folders import File
from beamcli.readers.formats.text import TEXT_SUFFIXES, read_table
from beamcli.readers.formats.variables import Variable, open_variables, pick
from beamcli.readers.measured.positions import FARTHEST_M, table_positions_m
from beamcli.settings.preparing import ReadingSettings

CHANNEL_AXES = ("users", "subcarriers", "antennas", "user_antennas", "real_imag")
SWEEP_AXES = ("users", "beams", "user_beams")

_AXES = ("stations", *dict.fromkeys(CHANNEL_AXES + SWEEP_AXES))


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
        if not self.holds_channels and imaginary_parts:
            raise BeamcliError(
                f"{values} is complex, and sweeps are powers. Channels have --axes users,antennas."
            )
        if self.holds_channels and imaginary_parts != 1:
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

    def size(self, axis: str) -> int:
        """The length of an axis, or 1 if there is none of that name."""
        return self.values.shape[self.axes.index(axis)] if axis in self.axes else 1

    def blocks(self, station: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of users, and their values.

        Those are channels (users, subcarriers, antennas, user antennas), or else readings
        (users, beams, user beams).
        """
        for users in batches(self.size("users"), max(self.user_values, 128)):
            values = self._read(self.values, station, users)
            if self.holds_channels:
                other = self._read(self.imaginary, station, users) if self.imaginary else values
                two_parts = self.imaginary or "real_imag" in self.axes
                values = values[..., 0].astype(complex)
                if two_parts:
                    values.imag = other[..., -1]
            yield users, values

    def digest(self) -> str:
        """A hash of the values, which is the same in every kind of file."""
        digest = hashlib.sha256(str([self.size(axis) for axis in _AXES[:-3]]).encode())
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
            f"--axes {given} names neither channels (users, antennas, and perhaps user_antennas "
            "and subcarriers) nor sweeps (users, beams, and perhaps user_beams). Name each once."
        )
    if len(names) == len(values.shape):
        return tuple(names)
    if len(names) != sum(length != 1 for length in values.shape):
        raise BeamcliError(
            f"--axes names {len(names)} axes, but {values} has shape {values.shape}."
        )
    return tuple("" if length == 1 else names.pop(0) for length in values.shape)


def open_matrix(
    path: Path, settings: ReadingSettings, stack: ExitStack
) -> tuple[Matrix, np.ndarray | None]:
    """The file's matrix, and its users' positions if `--positions` gives them."""
    variables = open_variables(path, stack)
    values = pick(variables, settings.variable, path, [settings.imag, settings.positions])
    imaginary = None
    if settings.imag:
        imaginary = _companion("imag", settings.imag, variables, stack, settings.variable)
    matrix = Matrix(values, named_axes(values, settings.axes), imaginary)
    if not settings.positions:
        return matrix, None
    places = _companion("positions", settings.positions, variables, stack, None)
    return matrix, checked_positions_m(places, matrix.size("users"))


def checked_positions_m(places: Variable, users: int) -> np.ndarray:
    """x, y and perhaps z of each user, in rows or in columns, as float32 (users, 3)."""
    values = places.whole()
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
        named_m = table_positions_m(table)
        return Variable.of(given, table.numbers(range(table.width)) if named_m is None else named_m)
    variables = open_variables(path, stack)
    return pick(variables, usual_name if usual_name in variables else None, path)
