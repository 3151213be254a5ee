"""A user's own codebook: measured beam patterns, or complex weights."""

from pathlib import Path
from typing import Literal

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ANTENNAS, MAX_BEAMS, check_limit
from beamcli.readers.formats.arrays import read_array
from beamcli.readers.formats.folders import File
from beamcli.readers.formats.text import Table, check_no_counter, read_table
from beamcli.readers.measured.units import MAX_DECIBELS, is_linear

_ANGLE_NAMES = ("angle_deg", "angle", "angle_degrees", "angles_deg", "angles")
# A turntable may run a little past the array's axis at either end.
_OVERSHOOT_DEG = 10.0
_NULL_DEPTH_DB = 100.0


def read_patterns(
    path: Path, unit: Literal["linear", "db"] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Angles (angles,) in degrees from the array's axis, ascending, and dB gains (angles, beams).

    The header is `angle_deg,beam_0_db,beam_1_db,...`, or `beam_0_linear` for linear power. `unit`
    is needed where the names do not give it. An exact null is put 100 dB under the highest gain.
    """
    table = read_table(File.on_disk(path))
    angle_column, beam_columns, stated_unit = _pattern_columns(table)
    check_limit(f"Beams in {path}", len(beam_columns), MAX_BEAMS)
    values = table.numbers([angle_column, *beam_columns])
    angles_deg, gains = values[:, 0], values[:, 1:]
    if table.names is None:
        check_no_counter(gains, table.file, first_column=2)

    remedy = "Name its columns angle_deg, beam_0_db, beam_1_db, ... or beam_0_linear, ..."
    linear = is_linear(unit, stated_unit, path, remedy)
    with np.errstate(divide="ignore", invalid="ignore"):
        gains_db = 10 * np.log10(gains) if linear else gains
    null = gains_db == -np.inf
    sound = np.isfinite(angles_deg) & (null | (abs(gains_db) <= MAX_DECIBELS)).all(axis=1)
    if not sound.all():
        line = list(table.lines)[sound.argmin()]
        fault = "missing, negative or impossible" if linear else "missing or impossible"
        raise BeamcliError(f"{path}, line {line}: an angle or a gain is {fault}.")
    if null.all():
        raise BeamcliError(f"{path}: every gain is zero.")
    _check_angles(angles_deg, path)
    order = np.argsort(angles_deg)
    return angles_deg[order], np.where(null, gains_db.max() - _NULL_DEPTH_DB, gains_db)[order]


def read_weights(path: Path) -> np.ndarray:
    """Complex weights (beams, antennas), as stored, from .npy or a CSV of cells like `0.5-0.5j`."""
    file = File.on_disk(path)
    if path.suffix.lower() == ".npy":
        weights = np.atleast_2d(read_array(file))
    elif (table := read_table(file)).names:
        if table.names == ["0", "1"]:
            raise BeamcliError(f"{file} starts with 0,1. Use the header antenna_0,antenna_1.")
        weights = table.numbers(table.numbered_columns("antenna")[0], complex)
    else:
        weights = table.numbers(range(table.width), complex)
        counts = [first + np.arange(len(weights)) for first in (0, 1)]
        if len(weights) > 1 and any((weights[:, 0] == count).all() for count in counts):
            raise BeamcliError(
                f"{file}: column 1 looks like an index, not like an antenna. "
                "Remove it, or add a header that names the columns antenna_0, antenna_1, ..."
            )
    if weights.ndim != 2 or not weights.size or weights.dtype.kind not in "iufc":
        raise BeamcliError(
            f"{file} holds {weights.dtype.name} values of shape {weights.shape}, "
            "not complex weights of beams by antennas."
        )
    check_limit(f"Beams in {file}", weights.shape[0], MAX_BEAMS)
    check_limit(f"Antennas in {file}", weights.shape[1], MAX_ANTENNAS)
    with np.errstate(over="ignore", invalid="ignore"):
        weights = weights.astype(complex)
        norms = np.linalg.norm(weights, axis=1)
    if not (sound := np.isfinite(norms) & (norms > 0)).all():
        raise BeamcliError(f"{file}: beam {sound.argmin()} has a missing weight, or only zeros.")
    return weights


def _pattern_columns(table: Table) -> tuple[int, list[int], str]:
    """The angle's column, the beams' columns and the unit in their names."""
    if table.width < 2:
        raise BeamcliError(f"{table.file} has one column. It needs angles, and a column per beam.")
    if table.names is None:
        return 0, list(range(1, table.width)), ""
    if (angle_column := table.column(*_ANGLE_NAMES)) is None:
        raise BeamcliError(f"{table.file} has no column called angle_deg.")
    return angle_column, *table.numbered_columns("beam")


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
