"""The complex gains of a station's elements: drawn as errors, and read or written as a CSV."""

import csv
import hashlib
import io
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.files import spreadsheet_text, write_text
from beamcli.readers.files import File
from beamcli.readers.tables import Table, read_table
from beamcli.settings.preparing import ArrayErrorSettings

_COLUMNS = ("station", "element", "gain_db", "phase_deg")
_MOST_GAIN_DB = 60.0


def draw_element_gains(
    settings: ArrayErrorSettings, station: str, elements: int
) -> np.ndarray | None:
    """The hidden gains (elements,) that the settings give a station; None for an ideal array.

    The standard draws depend only on the seed and the station's name. So a sweep over deviations
    scales one array's errors, and more dead elements include the fewer.
    """
    if not settings.imperfect:
        return None
    if settings.dead_elements > max(elements - 2, 0):
        raise BeamcliError(
            f"--dead-elements {settings.dead_elements} leaves under two of the array's "
            f"{elements} elements, and those form no beam."
        )
    seed = hashlib.sha256(f"{settings.error_seed} {station}".encode()).digest()
    gain, phase, failure = np.random.default_rng(list(seed)).standard_normal((elements, 3)).T
    gains = _complex_gains(settings.gain_error_db * gain, settings.phase_error_deg * phase)
    gains[np.argsort(failure)[: settings.dead_elements]] = 0
    return gains


def read_calibration(
    path: PathLike[str] | str, stations: Sequence[str] | None, elements: int
) -> np.ndarray:
    """The complex gains (stations, elements) in a table of station, element, gain_db, phase_deg.

    A table without the column `station` serves every station. With `stations` None, as for a live
    radio, the table must describe one array, which is the result's one row. Elements count from 0
    or from 1, and a gain of -inf is a dead element.
    """
    table = read_table(File.on_disk(Path(path).expanduser()))
    columns = [column for name in _COLUMNS[1:] if (column := table.column(name)) is not None]
    if len(columns) < 3:
        raise BeamcliError(
            f"{table.file} is no calibration: it needs the header {','.join(_COLUMNS)}."
        )
    values = table.numbers(columns)
    if (station_column := table.column("station")) is None:
        return np.tile(_array_gains(values, elements, str(table.file)), (len(stations or [""]), 1))
    names = table.text([station_column])[:, 0]
    gains = [
        _array_gains(values[names == name], elements, f"{name} in {table.file}")
        for name in _names_in_table(table, list(dict.fromkeys(names)), stations)
    ]
    return np.array(gains)


def write_calibration(path: Path, gains: Mapping[str, np.ndarray]) -> None:
    """Write each station's complex gains (elements,) as `read_calibration` reads them."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for station, own in gains.items():
        with np.errstate(divide="ignore"):
            polar = zip(20 * np.log10(abs(own)), np.angle(own, deg=True), strict=True)
        writer.writerows(
            (spreadsheet_text(station), element, f"{gain_db:.3f}", f"{phase_deg:.2f}")
            for element, (gain_db, phase_deg) in enumerate(polar)
        )
    write_text(path, text.getvalue())


def _names_in_table(table: Table, held: list[str], stations: Sequence[str] | None) -> list[str]:
    """Each station's name as the table spells it."""
    if stations is None:
        if len(held) > 1:
            raise BeamcliError(
                f"{table.file} calibrates {', '.join(held)}, and a radio has one array. "
                "Keep only that station's rows."
            )
        return held
    names = [name if name in held else spreadsheet_text(name) for name in stations]
    for station, name in zip(stations, names, strict=True):
        if name not in held:
            raise BeamcliError(
                f"{table.file} calibrates {', '.join(held)}, but not {station}. Add its rows, "
                "or delete the column `station` if one array serves all stations."
            )
    return names


def _array_gains(rows: np.ndarray, elements: int, label: str) -> np.ndarray:
    """One array's gains (elements,), from rows of (element, gain_db, phase_deg) in any order."""
    numbers, gain_db, phase_deg = rows[np.argsort(rows[:, 0])].T
    if len(numbers) != elements:
        raise BeamcliError(f"{label} has {len(numbers)} elements, and the array has {elements}.")
    if not any(np.array_equal(numbers, first + np.arange(elements)) for first in (0, 1)):
        raise BeamcliError(f"{label} must list each element from 0 to {elements - 1} once.")
    dead = np.isneginf(gain_db)
    faulty = ~(dead | ((gain_db <= _MOST_GAIN_DB) & np.isfinite(phase_deg)))
    if faulty.any():
        raise BeamcliError(
            f"{label}: element {numbers[faulty][0]:g} needs a phase, and a gain of at most "
            f"{_MOST_GAIN_DB:g} dB. A dead element has the gain -inf."
        )
    if gain_db.max() < -_MOST_GAIN_DB:
        raise BeamcliError(f"{label} has no live element. Gains are relative to an ideal element.")
    return _complex_gains(gain_db, np.where(dead, 0, phase_deg))


def _complex_gains(gain_db: np.ndarray, phase_deg: np.ndarray) -> np.ndarray:
    return 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))
