"""DeepSense 6G: an index CSV whose cells are the paths of small text files."""

from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, check_limit
from beamcli.readers.formats.folders import File, inner_parts, natural_order, reading
from beamcli.readers.formats.text import Table, read_text

POWER_COLUMN = "unit1_pwr_60ghz"
LOCATION_COLUMN = "unit2_loc"
PASS_COLUMN = "seq_index"


def find_indexes(folder: Path) -> list[Path]:
    """The index files in `folder`, or else in the nearest of the two levels under it."""
    for pattern in ("", "*/", "*/*/"):
        tables = folder.glob(f"{pattern}[!.]*.[cC][sS][vV]")
        if indexes := sorted(filter(_is_index, tables), key=natural_order):
            return indexes
    return []


def read_listed_files(index: Table, column: int, folder: Path) -> np.ndarray:
    """The numbers in the file that each row names, (rows, numbers). An empty cell gives NaN."""
    table = np.empty((len(index.lines), 0))
    for row, (_, (relative,)) in enumerate(index.cells([column])):
        if not relative:
            continue
        file = File.on_disk(folder.joinpath(*inner_parts(relative, index.file)))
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


def _is_index(path: Path) -> bool:
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as stream:
        return POWER_COLUMN.encode() in stream.readline(2**16).lower()
