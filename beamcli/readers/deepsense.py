"""The reader of DeepSense 6G: a download with its index CSV, or arrays exported from one."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, check_limit
from beamcli.readers.arrays import check_shape, read_array, real
from beamcli.readers.columns import Columns, numbered_series
from beamcli.readers.files import File, inner_parts, reading
from beamcli.readers.locate import Location, listed_paths
from beamcli.readers.matrices import matrix_readings, open_matrix
from beamcli.readers.sweep_tables import row_facts, table_columns, table_readings
from beamcli.readers.sweeps import Readings, Sweeps
from beamcli.readers.tables import Table, read_text
from beamcli.readers.units import in_dbm
from beamcli.settings.reading import ReadingSettings

_POWER = "unit1_pwr_60ghz"
# Raw GPS fixes can be tens of metres off, so the calibrated ones come first.
_LOCATIONS = ["unit2_loc_cal", "unit2_loc"]


def read_deepsense(location: Location, settings: ReadingSettings) -> Sweeps | None:
    """Read DeepSense's index CSV or `<name>_unit1_pwr_60ghz_<rows>.npy`. Otherwise return None."""
    path = location.path
    name, is_export, _ = path.name.partition(f"_{_POWER}_")
    if is_export and path.suffix.lower() == ".npy":
        readings = _exported_readings(location, settings)
    elif index := _find_index(location):
        name, readings = index.path.stem, _indexed_readings(index, settings)
    else:
        return None
    return Sweeps(name or path.stem, str(path), {"": readings}, settings)


def _exported_readings(location: Location, settings: ReadingSettings) -> Readings:
    """Read an .npy file of powers, and any passes and positions in similarly named files by it."""
    path = location.path
    matrix, positions, understood = open_matrix(path, settings, location.stack)
    readings = matrix_readings(matrix, replace(settings, unit=settings.unit or "linear"), positions)
    wanted = [("Passes", "pass", ["seq_index"], 1), ("Positions", "degrees", _LOCATIONS, 2)]
    for title, fact, names, width in wanted[:1] if positions else wanted:
        siblings = (path.with_name(path.name.replace(_POWER, name)) for name in names)
        if sibling := next(filter(Path.exists, siblings), None):
            file = File(sibling)
            values = real(read_array(file), file, np.float64)
            readings.known[fact] = values[:, None] if values.ndim == 1 else values
            check_shape(readings.known[fact], (len(readings.dbm), width), file, path)
            understood += (f"{title} from {sibling.name}",)
    return readings._replace(understood=readings.understood + understood)


def _find_index(location: Location) -> File | None:
    """Find DeepSense's index CSV: the given file, or the least deeply nested one, or else None."""
    tables = location.held_files
    indexes = {}
    for file in tables or location.files((".csv", ".tsv", ".txt")).values():
        if file.suffix == ".csv" or not tables:
            with reading(file), file.stream() as stream:
                if re.search(rb"(?i)unit1[ _]pwr([ _]60ghz|\d)", stream.read(2**12)):
                    indexes[file.path] = file
    depth = min((len(place.parts) for place in indexes), default=0)
    outermost = [place for place in indexes if len(place.parts) == depth]
    if len(outermost) > 1:
        raise BeamcliError(
            f"{location.path} holds several DeepSense indexes. Give one, unzipped: "
            f"{listed_paths(outermost, location.path)}."
        )
    return indexes[outermost[0]] if outermost else None


def _indexed_readings(file: File, settings: ReadingSettings) -> Readings:
    """Read the powers in the files that an index lists, joining the beams of all antenna arrays."""
    columns = table_columns(file, settings)
    index = columns.table
    if not (arrays := _columns_of_files(columns)):
        return table_readings(file, settings)
    powers = [_listed_numbers(index, column) for column in arrays]
    if len({power.shape for power in powers}) > 1:
        raise BeamcliError(f"{file} lists arrays with different numbers of beams.")
    dbm, unit = in_dbm(np.hstack(powers)[..., None], settings, str(file), "linear")
    known, used = row_facts(columns, np.arange(index.rows))
    if (fixes := index.column(*_LOCATIONS)) is not None and not {"x", "lat"} & set(used):
        known["degrees"], used["files of fixes"] = _listed_numbers(index, fixes)[:, :2], [fixes]
    summary = columns.summary({"files of readings": arrays} | used)
    return Readings(str(file), "DeepSense 6G", dbm, unit, known, (summary,))


def _columns_of_files(columns: Columns) -> list[int]:
    """Return the columns that name files of powers, one for each antenna array.

    The list is empty if the table itself holds the powers.
    """
    index, names = columns.table, columns.table.names
    if f"{_POWER}_1" in names and "txt" in index.text([names.index(f"{_POWER}_1")], rows=1).item():
        raise BeamcliError(
            f"{index.file} is a DeepSense task index, in which each row is a time series of "
            f"sweeps. Give the scenario's own index, which has the one column {_POWER}."
        )
    # An index that holds the powers itself has numbered columns that DeepSense does not write.
    own_name = r"unit\d_(?!pwr_60ghz_\d)"
    added = (column for column, name in enumerate(names) if not re.match(own_name, name))
    arrays = sorted(name for name in names if re.fullmatch(r"unit1_pwr(_60ghz|\d)", name))
    return [] if numbered_series(index, added) else [names.index(name) for name in arrays]


def _listed_numbers(index: Table, column: int) -> np.ndarray:
    """The numbers in the file that each row names, (rows, numbers). An empty cell gives NaN."""
    table = np.empty((index.rows, 0))
    for row, relative in enumerate(index.text([column])[:, 0]):
        if not (parts := inner_parts(relative, index.file)):
            continue
        file = replace(index.file, path=index.file.path.parent.joinpath(*parts))
        with reading(file):
            values = np.array(read_text(file).replace(",", " ").split(), float)
        if not len(values):
            raise BeamcliError(f"{file} is empty. Is the download complete?")
        if not table.size:
            check_limit(f"Bytes in {index.file}", len(table) * values.nbytes, MAX_ARRAY_BYTES)
            table, first_file = np.full((len(table), len(values)), np.nan), file
        if len(values) != table.shape[1]:
            raise BeamcliError(f"{file} and {first_file} hold different counts of numbers.")
        table[row] = values
    return table
