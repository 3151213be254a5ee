"""Checks that an array, or a table without a header, really has the shape (sweeps, beams)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from beamcli.errors import BeamcliError

_USUAL_BEAM_COUNTS = (128, 180, 256)
_MOST_LOG_COLUMNS = 10
_OVERRULE = "Only if each row is a whole sweep, and each column a beam, give --axes users,beams."


def check_rows_are_sweeps(values: np.ndarray, rows: int, label: object) -> None:
    """Refuse numbers whose rows seem to be beams, or whose first row seems to hold angles.

    `values` (first rows, columns) is the start of a table of `rows` rows.
    """
    width = values.shape[1]
    if width > max(64, 4 * rows) and width not in _USUAL_BEAM_COUNTS:
        raise BeamcliError(
            f"{label} has only {rows} rows, and {width} columns. If each row is a beam, give "
            f"--axes beams,users. {_OVERRULE}"
        )
    first, rest = values[0, np.isfinite(values[0])], values[1:, np.isfinite(values[0])]
    with np.errstate(invalid="ignore", over="ignore"):
        steps, second = np.diff(first), np.diff(values[:2], axis=1)[-1]
        even = width > 4 and len(set(steps.round(1))) == 1 and len(set(second.round(1))) > 1
    # A row of angles rises or falls throughout, either in even steps or mostly above all readings.
    apart = rows > 3 and 2 * (first > np.nanmax(rest, initial=-np.inf)).sum() >= len(first)
    monotonic = (steps > 0).all() or (steps < 0).all()
    if len(first) > 2 and monotonic and (even or apart):
        raise BeamcliError(
            f"{label}: row 1 looks like beam angles. Write them as az=-30, or remove that row. "
            + _OVERRULE
        )


def check_columns_are_beams(
    values: np.ndarray, columns: Sequence[int], label: object, in_table: bool
) -> None:
    """Refuse `values` (rows, columns) if a column looks like an index, angle, time or position."""
    if min(values.shape) < 2:
        return
    with np.errstate(invalid="ignore", over="ignore"):
        suspects = _count_or_rise(values) | _lie_far_above(values) | _change_regularly(values)
    if suspects.any():
        remedy = (
            "Add a header that names every column, such as sweep,beam,rssi_dbm for a row per "
            "reading, or time,beam_0,beam_1,... for a row per sweep. Or name columns by their "
            "numbers: --column beam=N --column reading=N for a row per reading, and --column "
            "ignore=N, x=N or y=N beside the beams of a sweep."
        )
        raise BeamcliError(
            f"{label}: column {columns[suspects.argmax()] + 1} looks like an index, an angle, a "
            "time or a position, and not like a beam's readings. "
            + (remedy if in_table else f"Save the readings alone, as sweeps by beams. {_OVERRULE}")
        )


def _count_or_rise(values: np.ndarray) -> np.ndarray:
    """Mark the non-negative columns that, unlike most others, hold whole numbers or keep rising."""
    rows, width = values.shape
    steps = np.diff(values, axis=0)
    varies = (abs(steps) > 0).any(axis=0)
    highest = np.nan_to_num(np.fmax.reduce(values), nan=-np.inf)
    # A beam may rise for a while too, so a short rise must also leave the other beams' levels.
    above_all = np.mean(values > np.sort(highest)[-2], axis=0) > 0.5
    rises = varies & ~(steps < 0).any(axis=0) & np.isin(np.arange(width), [0, width - 1])
    signs = [
        varies & ~(values % 1 > 0).any(axis=0),
        (steps == 1).all(axis=0) & (rows > 2),
        rises & ((above_all & (rows >= 8)) | (rows >= 30)),
    ]
    # A property that most columns share is no evidence: all readings may be whole dBm, for example.
    odd = np.any([sign & (sign.mean() <= 0.5) for sign in signs], axis=0)
    return odd & ~(values < 0).any(axis=0)


def _lie_far_above(values: np.ndarray) -> np.ndarray:
    """In a table of dBm, mark the columns that reach above 0 and lie mostly 30 over the rest."""
    highest = np.fmax.reduce(values)
    # Most columns of a log are not readings, so a narrow table is judged by its lowest column.
    level = np.quantile(np.nan_to_num(highest), 0 if len(highest) <= _MOST_LOG_COLUMNS else 0.5)
    return (-200 < level < -20) & (highest > 0) & (np.mean(values > level + 30, axis=0) > 0.75)


def _change_regularly(values: np.ndarray) -> np.ndarray:
    """Mark the columns that change regularly, as beam numbers do, if another column is irregular.

    A column's regularity is the share of its changes that can be foretold: by its commonest step,
    or by the value that usually follows each value.
    """
    regularity, periodic = np.full(values.shape[1], np.nan), np.zeros(values.shape[1], bool)
    # Among many columns, a short run of changes would often be regular by chance.
    fewest_levels = 8 if values.shape[1] <= _MOST_LOG_COLUMNS else 32
    for place, column in enumerate(values.T):
        column = column[np.isfinite(column)]
        levels = column[np.diff(column, prepend=np.inf) != 0]
        if len(levels) >= fewest_levels:
            changes = np.diff(levels)
            steps = np.unique((changes / np.median(abs(changes))).round(2), return_counts=True)[1]
            distinct, pairs = len(set(levels)), len(set(pairwise(levels)))
            # Two alternating levels count only as beams 0, 1 or 2, since a reading may flicker too.
            cyclic = 2 * distinct <= len(levels) and (distinct > 2 or set(levels) <= {0, 1, 2})
            regularity[place] = max(steps.max() / steps.sum(), cyclic * (distinct / pairs) ** 2)
            periodic[place] = cyclic and distinct == pairs
    regular = regularity >= 0.65
    return (regular & (regularity <= 0.35).any()) | (periodic & (regularity < 0.65).any())
