"""CSV files, in which an unknown value is an empty cell and users' text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beamcli.files import spreadsheet_text


def csv_text(blocks: Sequence[Mapping[str, Any]]) -> str:
    """Blocks of rows, one under another. A block's column is a list, or one value for all rows."""
    names = list(dict.fromkeys(name for block in blocks for name in block))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, names))
    for block in blocks:
        columns: list[Any] = [block.get(name) for name in names]
        rows = max((len(each) for each in columns if _is_list(each)), default=1)
        writer.writerows(zip(*(_cells(column, rows) for column in columns), strict=True))
    return text.getvalue()


def _is_list(column: Any) -> bool:
    return isinstance(column, list | np.ndarray)


def _cells(column: Any, rows: int) -> list[str]:
    if not _is_list(column):
        return [_cell(column)] * rows
    return list(map(_cell, column.tolist() if isinstance(column, np.ndarray) else column))


def _cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return spreadsheet_text(value) if isinstance(value, str) else str(value)
