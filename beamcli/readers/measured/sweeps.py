"""Measured beam sweeps: a table of sweeps by beams as .npy or CSV, or a DeepSense 6G download."""

import hashlib
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, MAX_LINKS, check_limit
from beamcli.readers.formats.arrays import check_shape, read_array, real
from beamcli.readers.formats.folders import File
from beamcli.readers.formats.text import Table, check_no_counter, read_table
from beamcli.readers.measured import deepsense
from beamcli.readers.measured.units import MAX_DECIBELS, is_linear

_SUFFIXES = (".npy", ".csv", ".tsv", ".txt")
_PASS_NAMES = ("pass_index", "pass", deepsense.PASS_COLUMN)
_METRE_NAMES = (("x_m", "x"), ("y_m", "y"))
_DEGREE_NAMES = (
    ("latitude_deg", "latitude", "lat_deg", "lat"),
    ("longitude_deg", "longitude", "lon_deg", "lon", "long", "lng"),
)
_EARTH_RADIUS_M = 6_371_000.0


class Sweeps(NamedTuple):
    """The usable sweeps of a source, and how many were `left_out`.

    digest: a hash of the arrays, so it is the same in every layout.
    user: int64 (sweeps,), the row in the source, from 0.
    rewards_dbm: float32 (sweeps, beams).
    position_m: float32 (sweeps, 3), or None.
    pass_index: int64 (sweeps,), the drive or walk that each belongs to, or None.
    """

    name: str
    format: str
    digest: str
    user: np.ndarray
    rewards_dbm: np.ndarray
    position_m: np.ndarray | None
    pass_index: np.ndarray | None
    left_out: int


class _Source(NamedTuple):
    """Every row of a source as float64, with NaN for what is missing."""

    name: str
    format: str
    readings: np.ndarray
    stated_unit: str = ""
    position_m: np.ndarray | None = None
    pass_index: np.ndarray | None = None


def is_sweeps(path: Path) -> bool:
    """Whether `path` is for `read_sweeps`, and not a ray-traced scenario."""
    return bool(deepsense.find_indexes(path)) if path.is_dir() else path.suffix.lower() in _SUFFIXES


def read_sweeps(path: Path, unit: Literal["linear", "dbm"] | None = None) -> Sweeps:
    """Read sweeps in any layout. A linear power p becomes 10 log10(p) dBm.

    A sweep is left out if a reading is missing, or linear and not positive, or if it lacks the
    position or pass number that the others have.
    """
    if path.is_dir():
        path = _only_index(path)
    source = _read_npy(path) if path.suffix.lower() == ".npy" else _read_csv(path)
    check_limit(f"Sweeps in {path}", len(source.readings), MAX_LINKS)
    check_limit(f"Beams in {path}", source.readings.shape[1], MAX_BEAMS)
    linear = is_linear(unit, source.stated_unit, path, "Give --unit linear or --unit dbm.")
    with np.errstate(divide="ignore", invalid="ignore"):
        rewards_dbm = 10 * np.log10(source.readings) if linear else source.readings

    usable = np.isfinite(rewards_dbm).all(axis=1)
    if not usable.any() or not rewards_dbm.size:
        cause = " or not positive. Are the readings in dBm?" if linear else "."
        raise BeamcliError(f"{path}: every sweep has a reading that is missing{cause}")
    position_m, pass_index = _if_given(source.position_m), _if_given(source.pass_index)
    for values in (position_m, pass_index):
        if values is not None:
            usable &= np.isfinite(values).all(axis=1)
    if not usable.any():
        raise BeamcliError(f"{path}: every whole sweep lacks its position or its pass number.")

    user = np.flatnonzero(usable)
    rewards_dbm = rewards_dbm[usable]
    _check(abs(rewards_dbm) <= MAX_DECIBELS, user, path, "a reading that no radio gives")
    if position_m is not None:
        _check(abs(position_m[usable]) < 1e9, user, path, "an impossible position")
        position_m = position_m[usable].astype(np.float32)
    if pass_index is not None:
        passes = pass_index[usable]
        _check(
            (passes % 1 == 0) & (abs(passes) < 2**53), user, path, "a pass number that is not whole"
        )
        pass_index = passes[:, 0].astype(np.int64)

    arrays = user, rewards_dbm.astype(np.float32), position_m, pass_index
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(b"none" if values is None else str(values.shape).encode() + values.tobytes())
    return Sweeps(source.name, source.format, digest.hexdigest(), *arrays, len(usable) - len(user))


def _only_index(folder: Path) -> Path:
    indexes = deepsense.find_indexes(folder)
    if not indexes:
        raise BeamcliError(f"{folder} holds no CSV with the column {deepsense.POWER_COLUMN}.")
    if len(indexes) > 1:
        names = ", ".join(str(index.relative_to(folder)) for index in indexes)
        raise BeamcliError(f"{folder} holds several DeepSense indexes. Give one of: {names}.")
    return indexes[0]


def _read_npy(path: Path) -> _Source:
    """An array. One named after DeepSense's power column may have siblings named after others."""
    file = File.on_disk(path)
    readings = real(read_array(file), file, np.float64)
    if readings.ndim != 2 or not readings.size:
        raise BeamcliError(f"{file} has shape {readings.shape}, not sweeps by beams.")
    check_no_counter(readings, file)
    name, marker, ending = path.name.partition(f"_{deepsense.POWER_COLUMN}_")

    def sibling(column: str, width: int) -> np.ndarray | None:
        place = path.with_name(f"{name}_{column}_{ending}")
        if not (marker and place.exists()):
            return None
        other = File.on_disk(place)
        values = real(read_array(other), other, np.float64)
        values = values[:, None] if values.ndim == 1 else values
        check_shape(values, (len(readings), width), other, file)
        return values

    return _Source(
        name=name if marker and name else path.stem,
        format="NumPy sweeps",
        readings=readings,
        position_m=_local_metres(sibling(deepsense.LOCATION_COLUMN, 2), file),
        pass_index=sibling(deepsense.PASS_COLUMN, 1),
    )


def _read_csv(path: Path) -> _Source:
    table = read_table(File.on_disk(path))
    if table.names is None:
        readings = table.numbers(range(table.width))
        check_no_counter(readings, table.file)
        _check_first_row(readings, table)
        return _Source(path.stem, "CSV sweeps", readings)

    if (power_column := table.column(deepsense.POWER_COLUMN)) is not None:
        layout, unit = "DeepSense 6G", "linear"
        readings = deepsense.read_listed_files(table, power_column, path.parent)
    else:
        columns, unit = table.numbered_columns("beam")
        layout, readings = "CSV sweeps", table.numbers(columns)
        if not table.names[columns[0]].startswith("beam"):
            check_no_counter(readings, table.file, first_column=columns[0] + 1)
    pass_column = table.column(*_PASS_NAMES)
    pass_index = None if pass_column is None else table.numbers([pass_column])
    return _Source(path.stem, layout, readings, unit, _positions_m(table, path.parent), pass_index)


def _check_first_row(readings: np.ndarray, table: Table) -> None:
    """Refuse a first row that steps evenly, as a header of beam angles does."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(readings[:2], axis=1)
        even = (abs(steps - steps[:, :1]) < 0.02 * abs(steps[:, :1])).all(axis=1)
    if table.width > 4 and even.tolist() == [True, False]:
        raise BeamcliError(
            f"{table.file}: line {min(table.lines)} looks like beam angles, not a sweep. "
            "Name the columns beam_0, beam_1, ..."
        )


def _positions_m(table: Table, folder: Path) -> np.ndarray | None:
    """Positions (rows, 3) from columns in metres or degrees, or from DeepSense's files."""
    if (metres := _column_pair(table, _METRE_NAMES)) is not None:
        height = table.column("z_m", "z")
        z_m = None if height is None else _if_given(table.numbers([height]))
        return np.hstack([metres, np.zeros((len(metres), 1)) if z_m is None else z_m])
    degrees = _column_pair(table, _DEGREE_NAMES)
    if degrees is None and (column := table.column(deepsense.LOCATION_COLUMN)) is not None:
        degrees = deepsense.read_listed_files(table, column, folder)[:, :2]
    return _local_metres(degrees, table.file)


def _column_pair(table: Table, names: tuple[tuple[str, ...], ...]) -> np.ndarray | None:
    columns = [column for aliases in names if (column := table.column(*aliases)) is not None]
    if len(columns) == 1:
        raise BeamcliError(f"{table.file} has only one of {names[0][0]} and {names[1][0]}.")
    return _if_given(table.numbers(columns)) if columns else None


def _local_metres(degrees: np.ndarray | None, file: File) -> np.ndarray | None:
    """Latitude and longitude (rows, 2) as metres east, north and up of the first fix (rows, 3)."""
    if degrees is None or not (fixed := np.isfinite(degrees).all(axis=1)).any() or not degrees.size:
        return None
    if degrees.shape[1] != 2 or (abs(degrees) > (90, 360)).any():
        raise BeamcliError(f"{file} gives a position that is not a latitude and a longitude.")
    origin = degrees[fixed.argmax()]
    north_m, east_m = (_EARTH_RADIUS_M * np.radians((degrees - origin + 180) % 360 - 180)).T
    return np.column_stack([east_m * np.cos(np.radians(origin[0])), north_m, np.zeros(len(fixed))])


def _if_given(values: np.ndarray | None) -> np.ndarray | None:
    """Columns without any value count as absent."""
    return None if values is None or np.isnan(values).all() else values


def _check(sound: np.ndarray, user: np.ndarray, path: Path, fault: str) -> None:
    if not sound.all():
        row, _ = np.argwhere(~sound)[0]
        raise BeamcliError(f"{path}: data row {user[row] + 1} has {fault}. Mend or empty the cell.")
