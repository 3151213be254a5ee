"""Signs that a table of readings is not what it was taken for."""

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.radio.codebook import Codebook, batches

_USUAL_BEAM_COUNTS = (128, 180, 256)
_MOST_LOG_COLUMNS = 8

_FITTED_SWEEPS = 1_000
_FITTED_DEPTH_DB = 25.0
_CLEAR_SHARE = 0.85
# In reverse, the median sweep must lose this share of its misfit, and more than rounding can give.
_CLEAR_GAIN = 0.3
_ROUNDING = 0.003


def check_bare_table(values: np.ndarray, label: object) -> None:
    """Refuse numbers without names, (rows, columns), that seem not to be sweeps by beams."""
    rows, width = values.shape
    if width > max(64, 4 * rows) and width not in _USUAL_BEAM_COUNTS:
        raise BeamcliError(
            f"{label} has only {rows} rows, and {width} columns. Give --axes beams,users if each "
            "row is a beam, or --axes users,beams if each row is a sweep."
        )
    for column in range(width if 1 < width <= _MOST_LOG_COLUMNS else 0):
        if _cycles(values[:, column]):
            raise BeamcliError(
                f"{label}: column {column + 1} counts through the beams, so each row looks like "
                "one reading. Add a header that names the columns, such as sweep,beam,rssi_dbm."
            )
    check_no_counter(values, label)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values[:2], axis=1)
        even = (abs(steps - steps[:, :1]) < 0.02 * abs(steps[:, :1])).all(axis=1)
    if width > 4 and even.tolist() == [True, False]:
        raise BeamcliError(
            f"{label}: the first row looks like beam angles, not a sweep. "
            "Name the columns beam_0, beam_1, ..."
        )


def check_no_counter(values: np.ndarray, label: object, first_column: int = 1) -> None:
    """Refuse supposed beams whose first or last column looks like an index or a time."""
    rows, width = values.shape
    if rows < 2 or width < 2:
        return
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values, axis=0)
        varies = (abs(steps) > 0).any(axis=0)
        whole = varies & ~(values % 1 > 0).any(axis=0)
        counts = (steps == 1).all(axis=0) & (rows > 2)
        rises = varies & ~(steps < 0).any(axis=0)
    for column in (0, width - 1):
        own, others = values[:, column], np.nan_to_num(np.delete(values, column, axis=1))
        # A beam may rise for some sweeps too, but it stays among the other beams' levels.
        aloof = np.mean(own > others.max()) > 0.5 and (rows >= 8 or others.max() <= 0)
        signs = [whole, counts, rises & (aloof or rows >= 30)]
        # A sign that most columns share is a trait of the data, such as whole dBm.
        if not (own < 0).any() and any(sign[column] and sign.mean() <= 0.5 for sign in signs):
            raise BeamcliError(
                f"{label}: column {first_column + column} looks like an index or a time. Remove "
                "it, or add a header that names the beams beam_0, beam_1, ... If it is a beam of "
                "a sweep, give --axes users,beams."
            )


def check_not_linear(readings_db: np.ndarray, label: object) -> None:
    """Refuse supposed decibels (sweeps, ...) that are never negative and hardly differ."""
    sweeps_db = np.ma.masked_invalid(readings_db.reshape(len(readings_db), -1))
    spans_db = sweeps_db.max(axis=1) - sweeps_db.min(axis=1)
    if sweeps_db.min() >= 0 and np.ma.median(spans_db) < 1:
        raise BeamcliError(
            f"{label} has readings from {sweeps_db.min():.3g} to {sweeps_db.max():.3g}, which in "
            "dB would make all beams nearly equal. They look like linear powers: give --unit "
            "linear, with no other unit in the columns' names."
        )


def share_fitting_reversed(sweeps_dbm: np.ndarray, codebook: Codebook) -> float | None:
    """The share of sweeps that fit the codebook better in reverse, if that is clearly most.

    A sweep's fit is its highest correlation, in dB, with the beams' gains for any one direction.
    """
    gains = codebook.gains(codebook.direction_grid(0.5 if codebook.array.planar else 1))
    sample_dbm = sweeps_dbm[:: 1 + len(sweeps_dbm) // _FITTED_SWEEPS]
    sweeps, fits = _standardised(sample_dbm), np.full((2, len(sample_dbm)), -1.0)
    for rows in batches(len(gains), max(codebook.beams, len(sweeps))):
        patterns = _standardised(10 * np.log10(gains[rows] + 1e-30))
        fits = np.maximum(
            fits, [(sweeps @ each.T).max(1) for each in (patterns, patterns[:, ::-1])]
        )
    advantage = fits[1] - fits[0]
    share = float(np.mean(advantage > 0))
    beyond_chance = (share - 0.5) * 2 * np.sqrt(len(sweeps)) > 2.5
    large = np.median(advantage - np.maximum(_CLEAR_GAIN * (1 - fits[0]), _ROUNDING)) > 0
    return share if beyond_chance and large and share > _CLEAR_SHARE else None


def _standardised(rows_db: np.ndarray) -> np.ndarray:
    """Each row without its deep nulls, at mean 0 and norm 1."""
    floored_db = np.maximum(rows_db, rows_db.max(axis=1, keepdims=True) - _FITTED_DEPTH_DB)
    centred_db = floored_db - floored_db.mean(axis=1, keepdims=True)
    return centred_db / (np.linalg.norm(centred_db, axis=1, keepdims=True) + 1e-9)


def _cycles(column: np.ndarray) -> bool:
    """Whether a column counts 0, 1, 2, ... or 1, 2, 3, ... over and over."""
    period = len(np.unique(column))
    counted = column[0] + np.arange(len(column)) % period
    return column[0] in (0, 1) and 2 <= period <= len(column) / 2 and (column == counted).all()
