"""Reading a codebook from a file of complex weights or of measured beam patterns."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, check_limit
from beamcli.radio.array import AntennaArray
from beamcli.readers.arrays import ARRAY_SUFFIXES, open_variables, pick
from beamcli.readers.columns import Series, is_named, numbered_series
from beamcli.readers.element_order import check_element_order, element_numbers
from beamcli.readers.files import File
from beamcli.readers.tables import Table, read_table
from beamcli.readers.units import MAX_DECIBELS, UNIT_OF_WORD
from beamcli.settings.preparing import PrepareSettings, Unset

_BY_ROWS, _BY_COLUMNS = "beams,antennas", "antennas,beams"
_PATTERN_COLUMNS = "angle_deg, beam_0_db, beam_1_db, ..."
_ANGLE_NAMES = ("angle_deg", "angle", "angle_degrees", "angles_deg", "angles")
# A turntable may run a little past the array's axis at either end.
_OVERSHOOT_DEG = 10.0
_NULL_DEPTH_DB = 100.0


class Patterns(NamedTuple):
    """Measured beam patterns: `gains_db` (angles, beams) at ascending angles from the array's axis.

    `beam_ids` are the numbers that the file gives the beams.
    """

    angles_deg: np.ndarray
    gains_db: np.ndarray
    beam_ids: np.ndarray


def read_patterns(path: Path) -> Patterns:
    """Read a CSV with the header `angle_deg,beam_0_db,...`, or `beam_0_linear` for powers."""
    if path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES:
        raise BeamcliError(
            f"--patterns takes one CSV for all the beams, and {path} is none. Write a row for "
            f"each angle, in degrees from the array's axis, under the header {_PATTERN_COLUMNS}"
        )
    table = read_table(File(path))
    angle_column, beams = table.column(*_ANGLE_NAMES), _only_series(table, "beam|sector", 1)
    unit = beams and UNIT_OF_WORD.get(beams.words.rpartition("_")[2])
    if angle_column is None or beams is None or unit not in ("dbm", "linear", "mw"):
        raise table.lacks(f"the columns {_PATTERN_COLUMNS} or beam_0_linear, ...")
    check_limit(f"Beams in {path}", len(beams.columns), MAX_BEAMS)
    values = table.numbers([angle_column, *beams.columns])
    with np.errstate(divide="ignore", invalid="ignore"):
        gains_db = 10 * np.log10(values[:, 1:]) if unit != "dbm" else values[:, 1:]
    null = gains_db == -np.inf
    sound = np.isfinite(values[:, 0]) & (null | (abs(gains_db) <= MAX_DECIBELS)).all(axis=1)
    if not sound.all():
        raise BeamcliError(
            f"{table.place(sound.argmin())}: an angle or a gain is missing or impossible."
        )
    if null.all():
        raise BeamcliError(f"{path}: every gain is zero.")
    angles_deg, order, counts = np.unique(values[:, 0], return_index=True, return_counts=True)
    if counts.max() > 1:
        raise BeamcliError(f"{path} has the angle {angles_deg[counts.argmax()]:g} more than once.")
    first, last = angles_deg[[0, -1]]
    within = -_OVERSHOOT_DEG <= first < min(last, 180) and last <= 180 + _OVERSHOOT_DEG
    if not within or last <= 2 * np.pi:
        raise BeamcliError(
            f"{path} has angles from {first:g} to {last:g}. Give two or more, in degrees from the "
            "array's axis, 0 to 180. An angle a from broadside becomes 90 - a."
        )
    gains_db = np.where(null, gains_db.max() - _NULL_DEPTH_DB, gains_db)
    return Patterns(angles_deg, gains_db[order], beams.numbers[:, 0])


def read_weights(path: Path, array: AntennaArray, settings: PrepareSettings) -> np.ndarray:
    """Complex weights (beams, antennas) for `array`, not yet normalised.

    Each row of the file is a beam. The file is transposed if `--weights-axes` or its header says
    so, or if only its transpose fits the `--antennas` that the user gave.
    """
    stored, stated_axes = _stored(path, settings.insist)
    if stored.ndim != 2 or not stored.size:
        raise BeamcliError(f"{path} has shape {stored.shape}, and is not beams by antennas.")
    check_limit(f"Rows or columns in {path}", max(stored.shape), MAX_BEAMS)
    axes = settings.weights_axes or stated_axes
    if stated_axes not in (None, axes):
        raise BeamcliError(f"The header of {path} says {stated_axes}. Leave out --weights-axes.")
    if not (usable := abs(stored) < 1e30).all():
        raise BeamcliError(f"{path}: row {np.argwhere(~usable)[0, 0] + 1} has a missing weight.")
    if stored.dtype.kind != "c":
        stored = _from_real(stored.astype(float), array, settings, path)
    elif settings.weights_unit:
        raise BeamcliError(f"{path} is complex, and not phases. Leave out --weights-unit.")

    transpose_fits = not axes and len(stored) == array.elements
    if transpose_fits and stored.shape[1] == array.elements:
        if not np.allclose(stored, stored.T):
            raise BeamcliError(
                f"{path} is square and has no header, so it is ambiguous. Give --weights-axes "
                f"{_BY_ROWS} if each row is a beam, or {_BY_COLUMNS} if each column is."
            )
    elif transpose_fits and not isinstance(settings.antennas, Unset):
        axes = _BY_COLUMNS
    weights = (stored.T if axes == _BY_COLUMNS else stored).astype(complex)
    if weights.shape[1] != array.elements:
        other = (
            f", or --weights-axes {_BY_COLUMNS} if each column is a beam" if transpose_fits else ""
        )
        raise BeamcliError(
            f"{path} has {len(weights)} beams of {weights.shape[1]} antennas, but the array has "
            f"{array.elements} antennas: set --antennas{other}."
        )
    if not (norms := np.linalg.norm(weights, axis=1)).all():
        raise BeamcliError(f"{path}: beam {norms.argmin()} has only zeros.")
    if not settings.element_order:
        check_element_order(weights, array.shape, path)
    return np.ascontiguousarray(weights[:, element_numbers(array.shape, settings.element_order)])


def _only_series(table: Table, nouns: str, shortest: int = 2) -> Series | None:
    """Find the table's one series of numbered columns, such as beam_0, beam_1, ..., or None.

    A series whose name matches the regular expression `nouns` is preferred to any other.
    """
    every = numbered_series(table, range(table.width), shortest)
    named = [series for series in every if re.search(nouns, series.words)]
    if len(found := named or [series for series in every if len(series.columns) > 1]) > 1:
        raise table.lacks("one numbered series of columns, and has several series.")
    return found[0] if found else None


def _stored(path: Path, insist: bool) -> tuple[np.ndarray, str | None]:
    """Return a weights file's numbers, and its `--weights-axes` if its header implies them."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        with ExitStack() as stack:
            variables = open_variables(path, stack)
            chosen = {name: array for name, array in variables.items() if array.is_complex}
            variable = pick(chosen or variables, None, path, remedy="Save the weights alone.")
            return np.atleast_2d(variable.whole()), None
    table = read_table(File(path))
    if table.has_header and table.names == ["0", "1"]:
        raise BeamcliError(f"{path} starts with 0,1. Use the header antenna_0,antenna_1.")
    series = _only_series(table, "ant|elem")
    if series is None or len(series.nouns) > 1 or np.ptp(series.numbers) >= len(series.columns):
        raise table.lacks("a column for each antenna, named antenna_0, antenna_1, ...")
    weights = table.numbers(series.columns, complex)
    counts = any(np.array_equal(weights[:, 0], first + np.arange(len(weights))) for first in (0, 1))
    if counts and len(weights) > 1 and not (table.has_header or insist):
        raise BeamcliError(
            f"{path}: column 1 looks like an index, not like an antenna. Remove it, or add a "
            "header that names the columns antenna_0, antenna_1, ..., or else give --insist."
        )
    is_complex = re.search("[ijIJ]", "".join(table.text(series.columns).flat))
    axes = _BY_COLUMNS if is_named("beam", series.nouns[0]) else _BY_ROWS
    return weights if is_complex else weights.real, axes if series.words else None


def _from_real(
    values: np.ndarray, array: AntennaArray, settings: PrepareSettings, path: Path
) -> np.ndarray:
    """Weights from real numbers: exp(j phase) with `--weights-unit`, and otherwise as they are."""
    unit, largest, doubt = settings.weights_unit, abs(values).max(), ""
    if unit == "deg" and 0 < largest <= 2 * np.pi + 0.01:
        doubt = "radians. Give --weights-unit rad"
    elif unit == "rad" and largest >= 45 and not (values % 0.125).any():
        doubt = "degrees. Give --weights-unit deg"
    elif not unit and any(_is_in_two_parts(rows, array.elements) for rows in (values, values.T)):
        doubt = "real and imaginary parts. Give one complex weight a cell, such as 0.5-0.5j"
    # Phases in either unit usually reach 3, or are all 0 at the first antenna.
    elif not unit and (largest >= 3 or not (values[0].any() and values[:, 0].any())):
        doubt = "phases. Give --weights-unit deg or --weights-unit rad"
    if doubt and not settings.insist:
        raise BeamcliError(f"{path} holds real numbers that look like {doubt}, or else --insist.")
    return np.exp(1j * (np.radians(values) if unit == "deg" else values)) if unit else values


def _is_in_two_parts(rows: np.ndarray, elements: int) -> bool:
    """Whether columns seem to be real and imaginary parts, in two halves or in alternation."""
    if rows.shape[1] % 2 or rows.shape[1] < 4:
        return False
    if rows.shape[1] == 2 * elements and len(rows) != elements:
        return True
    pairings = np.hypot(*np.hsplit(rows, 2)), np.hypot(rows[:, ::2], rows[:, 1::2])
    level = any(np.allclose(sizes, sizes[:, :1], rtol=0.01, atol=0) for sizes in pairings)
    return level and len(np.unique(abs(rows))) > 2
