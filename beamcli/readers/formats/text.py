"""Text tables of numbers, as scripts and spreadsheets save them."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_TEXT_BYTES
from beamcli.readers.formats.folders import File, reading

_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_BLANK = re.compile(r"[\s\",;]*|```.*")
# "#N/A" is a spreadsheet's cell, and a lone "#" is the name of an index column.
_COMMENT = re.compile(r"\s*#(?![A-Z,;\t])")
# A label, and then no letter but the e of an exponent.
_SUMMARY_ROW = re.compile(r"[\s\",;]*(totals?|sum|mean|average)\b[^a-df-z]*$", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"(\D*)(\d{1,9})(\D*)")
_SWAP_COMMA_AND_POINT = str.maketrans(",.", ".,")


@dataclass(frozen=True)
class Table:
    """The data lines of a file, by line number, and its column names if it has a header.

    Names are in lower case, with `_` between words: "Beam 3 (dBm)" is `beam_3_dbm`.
    """

    file: File
    names: list[str] | None
    width: int
    lines: dict[int, str]
    separator: str

    def column(self, *aliases: str) -> int | None:
        """The column that has the first of `aliases` found as its name."""
        names = self.names or []
        for alias in aliases:
            if names.count(alias) > 1:
                raise BeamcliError(f"{self.file} has several columns called {alias}.")
            if alias in names:
                return names.index(alias)
        return None

    def numbered_columns(self, noun: str) -> tuple[list[int], str]:
        """The columns of a series such as `beam_0_db`, `beam_1_db`, by number, and their suffix.

        Only such columns count, so an index or a time is never taken for a beam or an antenna.
        A series under another name is taken if it is the only one.
        """
        assert self.names is not None
        series: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for column, name in enumerate(self.names):
            if match := _NUMBERED_NAME.fullmatch(name):
                series[match[1].strip("_"), match[3].strip("_")].append((int(match[2]), column))
        named = [key for key in series if key[0] == noun]
        keys = named or [key for key in series if len(series[key]) > 1]
        if len(keys) != 1:
            raise BeamcliError(
                f"{self.file} has {'several' if keys else 'no'} series of numbered columns in its "
                f"header ({', '.join(self.names[:6])}...). Name one series {noun}_0, {noun}_1, ..."
            )
        numbers, columns = zip(*sorted(series[keys[0]]), strict=True)
        steps = set(np.diff(numbers))
        if len(steps) > 1 or 0 in steps:
            raise BeamcliError(f"{self.file} skips or repeats a number in its {noun} columns.")
        return list(columns), keys[0][1]

    def cells(self, columns: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number, and its text in `columns`."""
        for number, line in self.lines.items():
            cells = _split(line, self.separator)
            if len(cells) < self.width or any(cells[self.width :]):
                raise BeamcliError(
                    f"{self.file}, line {number}: {len(cells)} values, where the table has "
                    f"{self.width} columns. Is the line cut short, or a separator out of place?"
                )
            yield number, [cells[column] for column in columns]

    def numbers(self, columns: Sequence[int], kind: type = float) -> np.ndarray:
        """The values in `columns`, (rows, columns), as float or complex. Missing ones are NaN."""
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        decimal_comma = self.separator == ";" and any(
            "," in cell for _, cells in self.cells(columns) for cell in cells
        )
        rows: list[np.ndarray] = []
        for number, cells in self.cells(columns):
            plain = (
                [cell.translate(_SWAP_COMMA_AND_POINT) for cell in cells]
                if decimal_comma
                else cells
            )
            values = [_number(cell, kind) for cell in plain]
            if None in values:
                place = values.index(None)
                raise BeamcliError(
                    f"{self.file}, line {number}, column {columns[place] + 1}: "
                    f"'{cells[place][:40]}' is not a plain number such as -61.5."
                )
            rows.append(np.array(values, kind))
        return np.array(rows)


def read_text(file: File) -> str:
    """The file as UTF-8, with any kind of line end as a newline."""
    with file.open(MAX_TEXT_BYTES) as stream:
        return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace").read()


def read_table(file: File) -> Table:
    """Split at tabs, semicolons, commas or spaces, and skip titles, comments and totals."""
    lines, comment = _table_lines(file)
    last_line = re.sub(r'"[^"]*"', "", lines[max(lines)])
    separator = next((mark for mark in "\t;," if mark in last_line), " ")
    with reading(file):
        width = max(_filled_width(_split(line, separator)) for line in lines.values())
        commented = _split(comment, separator)
    lines = dict(dropwhile(lambda row: _is_title(_split(row[1], separator), width), lines.items()))

    top = min(lines)
    header = _split(lines[top], separator)[:width]
    if _is_header(header):
        del lines[top]
    elif len(commented) == width and any(map(_NUMBERED_NAME.fullmatch, commented)):
        header = commented  # NumPy writes its header as a comment.
    else:
        return Table(file, None, width, lines, separator)
    if not lines:
        raise BeamcliError(f"{file} holds a header but no rows.")
    if _filled_width(header) < width:
        raise BeamcliError(f"{file} has rows with more values than its header has names.")
    names = [re.sub(r"[\W_]+", "_", name.casefold()).strip("_") for name in header]
    return Table(file, names, width, lines, separator)


def check_no_counter(values: np.ndarray, file: File, first_column: int = 1) -> None:
    """Refuse supposed beams whose first or last column looks like an index or a time."""
    rows, width = values.shape
    if rows < 2 or width < 2:
        return
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values, axis=0)
        varies = (abs(steps) > 0).any(axis=0)
        rises = varies & ~(steps < 0).any(axis=0)
        typical = np.median(np.nan_to_num(values), axis=1, keepdims=True)
        signs = [
            varies & ~(values % 1 > 0).any(axis=0),
            (steps == 1).all(axis=0) & (rows > 2),
            rises & (rows >= 8),
            rises & (values >= 0).all(axis=0) & (typical < 0).all(),
        ]
    for column in (0, width - 1):
        # A sign that most columns share is a trait of the data, such as whole dBm.
        if any(sign[column] and sign.mean() <= 0.5 for sign in signs):
            raise BeamcliError(
                f"{file}: column {first_column + column} looks like an index or a time. "
                "Remove it, or give a CSV whose header names the columns beam_0, beam_1, ..."
            )


def _table_lines(file: File) -> tuple[dict[int, str], str]:
    """The lines with content, by number, and the text of the last comment above them."""
    text = read_text(file)
    if "\0" in text:
        raise BeamcliError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    lines: dict[int, str] = {}
    comment = ""
    for number, line in enumerate(text.split("\n"), 1):
        if _COMMENT.match(line):
            comment = comment if lines else line.lstrip("# ")
        elif not _BLANK.fullmatch(line) and not (lines and _SUMMARY_ROW.match(line)):
            lines[number] = line
    if not lines:
        raise BeamcliError(f"{file} holds no rows.")
    return lines, comment


def _split(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _filled_width(cells: list[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def _is_title(cells: list[str], width: int) -> bool:
    """Whether a leading row is a title, or a label and its value, above a wider table."""
    return _filled_width(cells) < min(3, width) and _number(cells[0], complex) is None


def _is_header(cells: list[str]) -> bool:
    """Whether a first row holds names, or only numbers the columns as pandas does.

    A word among measured values is a faulty cell, and makes no header.
    """
    labels = cells[1:] if cells[:1] == [""] else cells
    counts = [[str(first + place) for place in range(len(labels))] for first in (0, 1)]
    words = {cell for cell in cells if _number(cell.replace(",", "."), complex) is None}
    rest_are_labels = all(cell.isdigit() or cell.lower() in _MISSING for cell in set(cells) - words)
    return rest_are_labels if words else len(labels) > 1 and labels in counts


def _number(cell: str, kind: type) -> complex | None:
    """The cell's value, NaN if it is marked as missing, or None if it is not a number."""
    text = cell.replace("\N{MINUS SIGN}", "-").lower()
    if text in _MISSING:
        return np.nan
    if kind is complex:
        # MATLAB writes i for j. Brackets without either are an accountant's minus sign.
        text = re.sub(r"\s*([+-])\s*", r"\1", re.sub(r"i(?=\)?$)", "j", text))
        if "(" in text and "j" not in text:
            return None
    try:
        return None if "_" in text else kind(text)
    except ValueError:
        return None
