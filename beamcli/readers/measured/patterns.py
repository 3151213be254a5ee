"""A user's own codebook, as measured beam patterns."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, check_limit
from beamcli.readers.formats.folders import File
from beamcli.readers.formats.text import Table, read_table
from beamcli.readers.formats.variables import ARRAY_SUFFIXES
from beamcli.readers.measured.mistakes import check_no_counter
from beamcli.readers.measured.series import Series, find_series
from beamcli.readers.measured.units import MAX_DECIBELS, is_linear

_COLUMNS = "angle_deg, beam_0_db, beam_1_db, ..."
_ANGLE_NAMES = ("angle_deg", "angle", "angle_degrees", "angles_deg", "angles")
# A turntable may run a little past the array's axis at either end.
_OVERSHOOT_DEG = 10.0
_NULL_DEPTH_DB = 100.0


class Patterns(NamedTuple):
    """angles_deg: (angles,), from the array's axis, ascending. gains_db: (angles, beams)."""

    angles_deg: np.ndarray
    gains_db: np.ndarray
    beam_ids: list[int]


def read_patterns(path: Path, unit: Literal["linear", "db"] | None = None) -> Patterns:
    """A table with the header `angle_deg,beam_0_db,...`, or `beam_0_linear` for linear power.

    `unit` is needed where the names do not give it. An exact null is put 100 dB under the highest
    gain.
    """
    if path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES:
        raise BeamcliError(
            f"--patterns takes one CSV for all the beams, and {path} is "
            f"{'a folder' if path.is_dir() else 'an array file'}. Write a row for each angle, in "
            f"degrees from the array's axis, under the header {_COLUMNS}"
        )
    table = read_table(File.on_disk(path))
    angle_column, beams = _pattern_columns(table)
    check_limit(f"Beams in {path}", len(beams.columns), MAX_BEAMS)
    values = table.numbers([angle_column, *beams.columns])
    angles_deg, gains = values[:, 0], values[:, 1:]
    if table.names is None:
        check_no_counter(gains, table.file, first_column=2)

    remedy = f"Name its columns {_COLUMNS} or beam_0_linear, ..."
    linear = is_linear(unit, beams.suffix, path, remedy)
    with np.errstate(divide="ignore", invalid="ignore"):
        gains_db = 10 * np.log10(gains) if linear else gains
    null = gains_db == -np.inf
    sound = np.isfinite(angles_deg) & (null | (abs(gains_db) <= MAX_DECIBELS)).all(axis=1)
    if not sound.all():
        line = [line for line, _ in table.rows([])][sound.argmin()]
        fault = "missing, negative or impossible" if linear else "missing or impossible"
        raise BeamcliError(f"{path}, line {line}: an angle or a gain is {fault}.")
    if null.all():
        raise BeamcliError(f"{path}: every gain is zero.")
    _check_angles(angles_deg, path)
    order = np.argsort(angles_deg)
    gains_db = np.where(null, gains_db.max() - _NULL_DEPTH_DB, gains_db)
    return Patterns(angles_deg[order], gains_db[order], beams.numbers)


def _pattern_columns(table: Table) -> tuple[int, Series]:
    """The angle's column, and the beams' columns."""
    if table.width < 2:
        raise BeamcliError(f"{table.file} has one column. It needs angles, and a column per beam.")
    if table.names is None:
        return 0, Series("", "", list(range(table.width - 1)), list(range(1, table.width)))
    angle_column, beams = table.column(*_ANGLE_NAMES), find_series(table, "beam")
    if angle_column is None or beams is None:
        raise table.lacks(f"the columns {_COLUMNS}")
    return angle_column, beams


def _check_angles(angles_deg: np.ndarray, path: Path) -> None:
    distinct, counts = np.unique(angles_deg, return_counts=True)
    if counts.max() > 1:
        raise BeamcliError(f"{path} lists the angle {distinct[counts.argmax()]:g} more than once.")
    first, last = distinct[[0, -1]]
    within = -_OVERSHOOT_DEG <= first < min(last, 180) and last <= 180 + _OVERSHOOT_DEG
    if not within or last <= 2 * np.pi:
        raise BeamcliError(
            f"{path} has angles from {first:g} to {last:g}. Give two or more, in degrees from the "
            "array's axis, 0 to 180. An angle a from broadside becomes 90 - a."
        )
