"""Text tables of numbers, as scripts and spreadsheets save them.

The `csv` module parses. Unlike pandas, it tells a row that was cut short from one whose last
cells are empty, and an empty cell is a beam that was not detected.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_TEXT_BYTES
from beamcli.readers.formats.folders import File, reading

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")

_SAMPLE_ROWS = 30
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
# "#N/A" is a spreadsheet's cell, and a lone "#" is the name of an index column.
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z,;\t]) *(.*)", re.MULTILINE)
_LINE = re.compile(r".*\n|.+")
_TOTAL = re.compile(r"(totals?|sum|mean|average):?", re.IGNORECASE)
_BEAM_NAME = re.compile(r"\D*\d+\D*|beam")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """The rows of `text` from `first_line` on, and the columns' names if there is a header.

    Names are in lower case, with `_` between words: "Beam 3 (dBm)" is `beam_3_dbm`.
    """

    file: File
    text: str
    separator: str
    first_line: int
    width: int
    names: list[str] | None

    def column(self, *aliases: str) -> int | None:
        """The column that has the first of `aliases` found as its name."""
        names = self.names or []
        for alias in aliases:
            if names.count(alias) > 1:
                raise BeamcliError(f"{self.file} has several columns called {alias}.")
            if alias in names:
                return names.index(alias)
        return None

    def lacks(self, wanted: str) -> BeamcliError:
        """The refusal of a header that does not have what is `wanted`."""
        names = ", ".join((self.names or [])[:6]) + ", ..." * (self.width > 6)
        return BeamcliError(f"{self.file} has the columns {names}. It needs {wanted}")

    def rows(self, columns: Sequence[int]) -> Iterator[Row]:
        """Each row's line number, and its text in `columns`."""
        for line, cells in _records(self.file, self.text, self.separator):
            if line < self.first_line or (line > self.first_line and _is_total(cells)):
                continue
            if len(cells) < self.width or any(cells[self.width :]):
                raise BeamcliError(
                    f"{self.file}, line {line}: {len(cells)} values, where the table has "
                    f"{self.width} columns. Is the line cut short, or a separator out of place?"
                )
            yield line, [cells[column] for column in columns]

    def labels(self, columns: Sequence[int]) -> np.ndarray:
        """The text in `columns`, (rows, columns)."""
        return np.array([cells for _, cells in self.rows(columns)], object)

    def numbers(self, columns: Sequence[int], kind: type = float) -> np.ndarray:
        """The values in `columns`, (rows, columns), as float or complex. Missing ones are NaN."""
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        decimal_comma = self.separator == ";" and any(
            "," in cell for _, cells in self.rows(columns) for cell in cells
        )
        marks = str.maketrans(",.", ".,") if decimal_comma else {}
        rows: list[np.ndarray] = []
        for line, cells in self.rows(columns):
            plain = [cell.translate(marks) for cell in cells] if marks else cells
            values = [number(cell, kind) for cell in plain]
            if None in values:
                place = values.index(None)
                raise BeamcliError(
                    f"{self.file}, line {line}, column {columns[place] + 1}: "
                    f"'{cells[place][:40]}' is not a plain number such as -61.5."
                )
            rows.append(np.array(values, kind))
        return np.array(rows)


def read_text(file: File) -> str:
    """The file as UTF-8, with any kind of line end as a newline."""
    with file.open(MAX_TEXT_BYTES) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace").read()
    if "\0" in text:
        raise BeamcliError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    return text


def read_table(file: File) -> Table:
    """Split at tabs, semicolons, commas or spaces, and skip titles, comments and totals."""
    text = read_text(file)
    # Titles come first, so the last lines are the surest to be rows of the table.
    sample = "\n".join(text.rstrip('\n\t;," ').rsplit("\n", _SAMPLE_ROWS)[-_SAMPLE_ROWS:])
    separator = max("\t;, ", key=lambda mark: _digits_found(file, sample, mark))
    records = partial(_records, file, text, separator)
    width = max((_filled_width(cells) for _, cells in records()), default=0)
    if not width:
        raise BeamcliError(f"{file} holds no rows.")
    top = list(islice(dropwhile(lambda row: _is_title(row[1], width), records()), 2))

    line, header = top[0][0], top[0][1][:width]
    if _is_header(header):
        if len(top) == 1:
            raise BeamcliError(f"{file} holds a header but no rows.")
        if _filled_width(header) < width:
            raise BeamcliError(f"{file} has rows with more values than its header has names.")
        line = top[1][0]
    else:
        # NumPy writes its header as a comment.
        comments = _COMMENT.findall("".join(each[0] for each in islice(_LINE.finditer(text), line)))
        header = next(_records(file, "".join(comments[-1:]), separator), (0, []))[1]
        if len(header) != width or not any(map(_BEAM_NAME.fullmatch, header)):
            return Table(file, text, separator, line, width, None)
    return Table(file, text, separator, line, width, [plain_name(name) for name in header])


def number(cell: str, kind: type = float) -> complex | None:
    """The cell's value, NaN if it is marked as missing, or None if it is not a number."""
    text = cell.replace("\N{MINUS SIGN}", "-").lower()
    if text in _MISSING:
        return np.nan
    if kind is complex:
        text = re.sub(r"\s*([+-])\s*", r"\1", re.sub(r"i(?=\)?$)", "j", text))  # MATLAB's i.
        if "(" in text and "j" not in text:
            return None  # Python would read (0.5) as 0.5, where a spreadsheet means -0.5.
    try:
        return None if "_" in text else kind(text)
    except ValueError:
        return None


def _records(file: File, text: str, separator: str) -> Iterator[Row]:
    """The rows that hold anything, each with the number of its last line."""
    row_ended = True

    def lines() -> Iterator[str]:
        nonlocal row_ended
        for match in _LINE.finditer(text):
            line = match[0].strip() if separator == " " else match[0]
            comment, row_ended = row_ended and _COMMENT.match(line), False
            yield "" if comment else line

    with reading(file):
        reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
        for record in reader:
            row_ended, cells = True, [cell.strip() for cell in record]
            if any(cells):
                yield reader.line_num, cells


def _digits_found(file: File, sample: str, separator: str) -> tuple[int, int]:
    """How well `separator` splits some rows: their characters in numbers, then the rows split."""
    try:
        rows = [cells for _, cells in _records(file, sample, separator)]
    except BeamcliError:
        return -1, 0  # Unsplit, a long line is too large a cell.
    rows = [cells for cells in rows if len(cells) > 1]
    cells = (cell.replace(",", ".") if separator in ";\t" else cell for row in rows for cell in row)
    return sum(len(cell) for cell in cells if number(cell, complex) is not None), len(rows)


def _filled_width(cells: list[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def _is_title(cells: list[str], width: int) -> bool:
    """Whether a leading row is a title, or a label and its value, above a wider table."""
    return _filled_width(cells) < min(3, width) and _is_word(cells[0])


def _is_total(cells: list[str]) -> bool:
    """Whether a row is a label such as "Total", and then only numbers."""
    filled = filter(None, cells)
    return bool(_TOTAL.fullmatch(next(filled))) and not any(map(_is_word, filled))


def _is_header(cells: list[str]) -> bool:
    """Whether a first row holds names, or only numbers the columns as pandas does.

    A word among measured values is a faulty cell, and makes no header.
    """
    labels = cells[1:] if cells[:1] == [""] else cells
    counts = [[str(first + place) for place in range(len(labels))] for first in (0, 1)]
    words = set(filter(_is_word, cells))
    rest_are_labels = all(cell.isdigit() or cell.lower() in _MISSING for cell in set(cells) - words)
    return rest_are_labels if words else len(labels) > 1 and labels in counts


def _is_word(cell: str) -> bool:
    return number(cell.replace(",", "."), complex) is None


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
