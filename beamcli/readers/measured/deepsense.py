"""DeepSense 6G: an index CSV whose cells are the paths of small text files, or its .npy exports."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, check_limit
from beamcli.readers.formats.arrays import check_shape, read_array, real
from beamcli.readers.formats.folders import File, inner_parts, reading
from beamcli.readers.formats.text import Table, read_text
from beamcli.readers.measured.logs import described
from beamcli.readers.measured.positions import local_metres
from beamcli.readers.measured.sweeps import Readings

_POWER_COLUMN = "unit1_pwr_60ghz"
# The scenarios between vehicles have four arrays, which face four ways.
_ARRAY_COLUMNS = ("unit1_pwr1", "unit1_pwr2", "unit1_pwr3", "unit1_pwr4")
# Raw fixes can be tens of metres off, so the calibrated ones come first.
_LOCATION_COLUMNS = ("unit2_loc_cal", "unit2_loc")
_PASS_COLUMN = "seq_index"
_INDEX_HEADER = re.compile(r"unit1_pwr(_60ghz|1)", re.IGNORECASE)


def is_index(file: File) -> bool:
    if file.suffix != ".csv":
        return False
    with reading(file), file.opener() as stream:
        return bool(_INDEX_HEADER.search(stream.readline(2**16).decode("latin-1")))


def read_index(index: Table) -> Readings | None:
    """The sweeps that `index` lists, or None if it is some other table."""
    names = index.names or []
    if f"{_POWER_COLUMN}_1" in names and _lists_files(index, names.index(f"{_POWER_COLUMN}_1")):
        raise BeamcliError(
            f"{index.file} is a DeepSense task index, in which each row is a time series of "
            f"sweeps. Give the scenario's own index, which has the one column {_POWER_COLUMN}."
        )
    wanted = [_POWER_COLUMN] if _POWER_COLUMN in names else _ARRAY_COLUMNS
    if not set(wanted) <= set(names):
        return None
    arrays = [_listed_numbers(index, names.index(name)) for name in wanted]
    if len({power.shape for power in arrays}) > 1:
        raise BeamcliError(f"{index.file} lists arrays with different numbers of beams.")
    readings = described(index, np.hstack(arrays)[..., None])
    position_m = readings.position_m
    for name in _LOCATION_COLUMNS:
        if position_m is None and name in names:
            position_m = local_metres(_listed_numbers(index, names.index(name))[:, :2], index.file)
    return replace(readings, format="DeepSense 6G", stated_unit="linear", position_m=position_m)


def with_siblings(readings: Readings, path: Path) -> Readings:
    """An array named after the power column takes passes and positions from those beside it."""
    name, marker, ending = path.name.partition(f"_{_POWER_COLUMN}_")
    if not marker or path.suffix.lower() != ".npy":
        return readings

    def sibling(columns: tuple[str, ...], width: int) -> np.ndarray | None:
        places = (path.with_name(f"{name}_{column}_{ending}") for column in columns)
        if (place := next(filter(Path.exists, places), None)) is None:
            return None
        file = File.on_disk(place)
        values = real(read_array(file), file, np.float64)
        values = values[:, None] if values.ndim == 1 else values
        check_shape(values, (len(readings.values), width), file, path)
        return values

    passes, position_m = sibling((_PASS_COLUMN,), 1), readings.position_m
    if position_m is None:
        position_m = local_metres(sibling(_LOCATION_COLUMNS, 2), path)
    return replace(
        readings,
        name=name or readings.name,
        position_m=position_m,
        pass_index=None if passes is None else passes[:, 0],
    )


def _lists_files(index: Table, column: int) -> bool:
    return next(index.rows([column]))[1][0].endswith(".txt")


def _listed_numbers(index: Table, column: int) -> np.ndarray:
    """The numbers in the file that each row names, (rows, numbers). An empty cell gives NaN."""
    listed = index.labels([column])[:, 0]
    table = np.empty((len(listed), 0))
    for row, relative in enumerate(listed):
        if not (parts := inner_parts(relative, index.file)):
            continue
        file = index.file.beside(parts)
        with reading(file):
            values = np.array(read_text(file).replace(",", " ").split(), float)
        if not len(values):
            raise BeamcliError(f"{file} is empty. Is the download complete?")
        if not table.size:
            check_limit(
                f"Bytes listed in {index.file}", len(table) * values.nbytes, MAX_ARRAY_BYTES
            )
            table, first_file = np.full((len(table), len(values)), np.nan), file
        if len(values) != table.shape[1]:
            raise BeamcliError(
                f"{file} holds {len(values)} numbers, but {first_file} holds {table.shape[1]}."
            )
        table[row] = values
    return table
