"""The readings in a table, in an array, or in a folder with a file for each station."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, check_limit
from beamcli.readers.formats.folders import File, Folder, natural_order
from beamcli.readers.formats.text import TEXT_SUFFIXES, Table
from beamcli.readers.formats.variables import ARRAY_SUFFIXES, Variable
from beamcli.readers.matrices import SWEEP_AXES, Matrix, named_axes
from beamcli.readers.measured import deepsense
from beamcli.readers.measured.logs import STATION_NOUNS, read_named_table
from beamcli.readers.measured.mistakes import check_bare_table
from beamcli.readers.measured.sweeps import Readings
from beamcli.settings.preparing import ReadingSettings

_STATION = re.compile(rf"(?<![a-z])(?:{'|'.join(STATION_NOUNS)}|tx)[ _-]?\d+", re.IGNORECASE)


def table_readings(table: Table, settings: ReadingSettings, first: Table | None = None) -> Readings:
    """Positions in degrees are measured from the first fix in the table `first`."""
    settings.refuse(("imag", "positions"), "is for an array file; a table has columns for that")
    # pandas numbers the columns of a bare array, which says nothing of what they are.
    unnamed = table.names is None or all(name.isdecimal() or not name for name in table.names)
    if table.names is None or (unnamed and settings.axes):
        settings.refuse(("variable",), f"names a column, and {table.file} has no header")
        columns = [place for place in range(table.width) if not table.names or table.names[place]]
        values = Variable.of(str(table.file), table.numbers(columns))
        matrix = Matrix(values, named_axes(values, settings.axes))
        readings = matrix_readings(matrix, Path(table.file.label).stem, bool(settings.axes))
        return replace(readings, format="CSV sweeps")
    if settings.axes and settings.axes.replace(" ", "") != ",".join(SWEEP_AXES[:2]):
        raise BeamcliError(f"--axes cannot turn {table.file}, whose header names its columns.")
    trusted = bool(settings.axes)
    return deepsense.read_index(table) or read_named_table(table, settings.variable, trusted, first)


def matrix_readings(
    matrix: Matrix, name: str, trusted: bool, position_m: np.ndarray | None = None
) -> Readings:
    """Unless it is `trusted`, as when the user names its axes, the array must look like sweeps."""
    stations, users = matrix.size("stations"), matrix.size("users")
    size_bytes = 8 * stations * users * matrix.user_values
    check_limit(f"Bytes of the sweeps in {matrix.values}", size_bytes, MAX_ARRAY_BYTES)
    blocks = [block for station in range(stations) for _, block in matrix.blocks(station)]
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.concatenate(blocks, dtype=float, casting="unsafe")
    if not trusted:
        check_bare_table(values[..., 0], matrix.values)
    return Readings(
        label=str(matrix.values),
        name=name,
        format="Array of sweeps",
        values=values,
        position_m=None if position_m is None else np.tile(position_m, (stations, 1)),
        station=np.repeat(np.arange(1, stations + 1).astype(str).astype(object), users),
    )


def find_index(path: Path, folders: Sequence[Folder]) -> File | None:
    """The DeepSense index that lies least deep in `folders`, if any does."""
    indexes = [file for each in folders for file in each.files.values() if deepsense.is_index(file)]
    depth = min((len(Path(file.label).parts) for file in indexes), default=0)
    indexes = [file for file in indexes if len(Path(file.label).parts) == depth]
    if len(indexes) > 1:
        names = sorted(
            (str(Path(file.label).relative_to(path)) for file in indexes), key=natural_order
        )
        raise BeamcliError(
            f"{path} holds several DeepSense indexes. Give one, unzipped: {', '.join(names)}."
        )
    return indexes[0] if indexes else None


def station_files(folder: Folder) -> dict[str, File]:
    """Files whose names differ only in a station's, such as BS1_rsrp.csv and BS2_rsrp.csv."""
    files, patterns = {}, set()
    for name in sorted(folder.files, key=natural_order):
        file = folder.files[name]
        readable = TEXT_SUFFIXES + (ARRAY_SUFFIXES if folder.path.is_dir() else ())  # Not in a zip.
        if (match := _STATION.search(name)) and file.suffix in readable:
            files[match[0]] = file
            patterns.add(_STATION.sub("*", name, count=1))
    return files if len(patterns) == 1 else {}


def joined_stations(name: str, label: str, by_station: dict[str, Readings]) -> Readings:
    """The readings of one station each as one source. Those under "" are that source already."""
    if "" in by_station:
        return by_station[""]
    every = list(by_station.values())
    first = every[0]
    for other in every:
        if other.station is not None and len(set(other.station)) > 1:
            raise BeamcliError(f"{other.label} holds several stations. Give that file alone.")
        if _outline(other) != _outline(first):
            raise BeamcliError(
                f"{other.label} and {first.label} differ in their beams, unit or other columns."
            )
    counts = [len(each.values) for each in every]
    columns: dict[str, Any] = {
        field: np.concatenate([getattr(each, field) for each in every])
        for field in ("values", "position_m", "pass_index", "place")
        if getattr(first, field) is not None
    }
    station = np.repeat(np.array(list(by_station), object), counts)
    return replace(first, label=label, name=name, station=station, **columns)


def _outline(readings: Readings) -> list[object]:
    """What the files of one source must share."""
    arrays = readings.values, readings.position_m, readings.pass_index, readings.place
    ids = None if readings.beam_ids is None else readings.beam_ids.tolist()
    return [
        readings.stated_unit,
        ids,
        *(None if each is None else each.shape[1:] for each in arrays),
    ]
