"""A user's own codebook, as complex weights."""

import logging
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, check_limit
from beamcli.radio.array import AntennaArray
from beamcli.readers.formats.folders import File
from beamcli.readers.formats.text import read_table
from beamcli.readers.formats.variables import ARRAY_SUFFIXES, open_variables, pick
from beamcli.readers.measured.series import find_series

BY_ROWS, BY_COLUMNS = "beams,antennas", "antennas,beams"

_BOTH_WAYS = f"--weights-axes {BY_ROWS} if each row is a beam, or {BY_COLUMNS} if each column is"
_CLEARER_FOCUS = 0.1

_logger = logging.getLogger("beamcli")


def read_weights(
    path: Path,
    array: AntennaArray,
    axes: str | None = None,
    array_is_stated: bool = True,
    unit: str | None = None,
) -> np.ndarray:
    """Complex weights (beams, antennas) for `array`, not yet normalised.

    The table is turned as `axes` or its header says, or else as its shape shows. A shape shows
    nothing if the array is only the default.
    """
    stored, stated_axes = _stored(path)
    if stored.ndim != 2 or not stored.size:
        raise BeamcliError(f"{path} has shape {stored.shape}, and is not beams by antennas.")
    check_limit(f"Rows or columns in {path}", max(stored.shape), MAX_BEAMS)
    if axes and stated_axes not in (None, axes):
        raise BeamcliError(f"The header of {path} says {stated_axes}. Leave out --weights-axes.")
    if unit:
        if stored.dtype.kind == "c":
            raise BeamcliError(f"{path} is complex, and not phases. Leave out --weights-unit.")
        stored = np.exp(1j * (np.radians(stored, dtype=float) if unit == "deg" else stored))
    elif stored.dtype.kind != "c":
        _check_real(stored.astype(float), array, path)
    with np.errstate(over="ignore", invalid="ignore"):
        stored = stored.astype(complex)
        usable = np.isfinite(abs(stored) ** 2 * max(stored.shape))
    if not usable.all():
        raise BeamcliError(f"{path}: row {np.argwhere(~usable)[0, 0] + 1} has a missing weight.")

    axes = axes or stated_axes
    if not axes and stored.shape == (array.elements, array.elements):
        axes = _axes_of_square(stored, array, path)
    elif not axes and array_is_stated and len(stored) == array.elements:
        axes = BY_COLUMNS
    weights = stored.T if axes == BY_COLUMNS else stored
    if weights.shape[1] != array.elements:
        turn = not axes and len(stored) == array.elements
        raise BeamcliError(
            f"{path} has {len(weights)} beams of {weights.shape[1]} antennas, but the array has "
            f"{array.elements} antennas: set --antennas"
            + (f", or --weights-axes {BY_COLUMNS} if each column is a beam." if turn else ".")
        )
    if not (norms := np.linalg.norm(weights, axis=1)).all():
        raise BeamcliError(f"{path}: beam {norms.argmin()} has only zeros.")
    return np.ascontiguousarray(weights)


def _stored(path: Path) -> tuple[np.ndarray, str | None]:
    """The table, complex only if it was written so, and the axes that its header states."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        with ExitStack() as stack:
            variables = open_variables(path, stack)
            chosen = {name: each for name, each in variables.items() if each.is_complex}
            if len(chosen or variables) > 1:
                raise BeamcliError(f"{path} holds several arrays. Save the weights alone.")
            return np.atleast_2d(pick(chosen or variables, None, path).whole()), None
    table = read_table(File.on_disk(path))
    columns, axes = list(range(table.width)), None
    if table.names == ["0", "1"]:
        raise BeamcliError(f"{path} starts with 0,1. Use the header antenna_0,antenna_1.")
    if table.names:
        series = find_series(table, "antenna")
        if series is None or len(set(np.diff(series.numbers))) > 1:
            raise table.lacks("a column for each antenna, named antenna_0, antenna_1, ...")
        columns, axes = series.columns, BY_COLUMNS if series.noun == "beam" else BY_ROWS
        axes = axes if series.noun else None
    weights = table.numbers(columns, complex)
    counts = [first + np.arange(len(weights)) for first in (0, 1)]
    if (
        not table.names
        and len(weights) > 1
        and any((weights[:, 0] == each).all() for each in counts)
    ):
        raise BeamcliError(
            f"{path}: column 1 looks like an index, not like an antenna. "
            "Remove it, or add a header that names the columns antenna_0, antenna_1, ..."
        )
    written_complex = any(set("ijIJ") & set("".join(cells)) for _, cells in table.rows(columns))
    return weights if written_complex else weights.real, axes


def _check_real(values: np.ndarray, array: AntennaArray, path: Path) -> None:
    """Refuse real numbers that seem to stand for complex ones."""
    with np.errstate(over="ignore", invalid="ignore"):
        halves = any(_is_in_two_parts(table, array.elements) for table in (values, values.T))
    # Phases reach 3 whether they are in degrees, in radians or in steps of two bits.
    if halves or (abs(values) >= 3).any():
        raise BeamcliError(
            f"{path} holds real numbers that look like "
            f"{'real and imaginary parts' if halves else 'phases'}. Give one complex weight for "
            "each antenna, such as 0.5-0.5j; a phase p becomes exp(jp). If the weights are real, "
            "write them as 3+0j."
        )


def _is_in_two_parts(rows: np.ndarray, elements: int) -> bool:
    """Whether the columns pair up, by halves or in turn, into weights of one magnitude."""
    if rows.shape[1] % 2 or rows.shape[1] < 4:
        return False
    if rows.shape[1] == 2 * elements and len(rows) != elements:
        return True
    pairings = np.hypot(*np.hsplit(rows, 2)), np.hypot(rows[:, ::2], rows[:, 1::2])
    level = any(np.allclose(each, each[:, :1], rtol=0.01, atol=0) for each in pairings)
    return level and len(np.unique(abs(rows))) > 2


def _axes_of_square(square: np.ndarray, array: AntennaArray, path: Path) -> str:
    """A row is a beam, if the table is symmetric or only its rows form beams. Else refuse.

    NumPy's users write a row per beam, so their files are refused only on contrary evidence.
    """
    if np.allclose(square, square.T):
        return BY_ROWS
    advantage = _focus(square, array) - _focus(square.T, array)
    if advantage < (-_CLEARER_FOCUS if path.suffix.lower() == ".npy" else _CLEARER_FOCUS):
        raise BeamcliError(
            f"{path} is square and has no header, so it is ambiguous. Give {_BOTH_WAYS}."
        )
    _logger.warning("%s is square, which is ambiguous. Each row is read as a beam.", path)
    return BY_ROWS


def _focus(weights: np.ndarray, array: AntennaArray) -> float:
    """The rows' peak gain as a share of the most that the array can give, on average."""
    across, up = array.shape
    spectra = (np.fft.fft2(row.reshape(up, across), (4 * up, 4 * across)) for row in weights)
    peaks = np.array([abs(spectrum).max() for spectrum in spectra])
    norms = np.linalg.norm(weights, axis=1).clip(min=1e-150)
    return float(np.mean((peaks / norms) ** 2)) / array.elements
