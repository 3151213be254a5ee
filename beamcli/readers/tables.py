"""Text tables, as scripts and spreadsheets save them.

pandas converts the cells, because it is several times as fast as Python. It cannot tell a row that
was cut short from a row whose last cells are empty, so the `csv` module counts each row's cells.
"""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, MAX_TEXT_BYTES, check_limit
from beamcli.readers.files import File, reading

if TYPE_CHECKING:
    import pandas as pd

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".dat", ".tab", ".out")

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 30, 2**22
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
# "#N/A" is a spreadsheet's cell and a lone "#" names an index column, so neither is a comment.
_COMMENT = r"[ \t]*#(?![A-Z,;\t]) *(.*)"
_EMPTY_ROW = r'(?:[-;,"]|[^\S\n])+'
_TOTALS = r'[\t;," ]*(?i:(?:totals?|sum|mean|average):?[\t;," ](?:[^a-z\n]|e[-+\d]|nan|inf)*)'
_SKIPPED_LINE = re.compile(rf"\n(?:{_COMMENT}|{_EMPTY_ROW}|{_TOTALS})(?![^\n])")


class Table:
    """A parsed text table. Columns and rows count from 0, and the header is not a row.

    header: the columns' names as written. Without a header they are "1", "2", and so on.
    names: the header in lower case with `_` between words, so "Beam 3 (dBm)" is `beam_3_dbm`.
    """

    def __init__(
        self, file: File, content: bytes, start: int, header: list[str], separator: str
    ) -> None:
        """The rows begin after line `start` of `content`."""
        self.file, self.has_header = file, bool(header)
        self._content, self._start, self._separator = content, start, separator
        with reading(file):
            lengths = np.fromiter(filter(None, map(len, self._csv_reader())), np.int32)
        if not len(lengths):
            raise BeamcliError(f"{file} holds no rows of values.")
        self.rows, self._longest = len(lengths), int(lengths.max())
        check_limit(f"Cells in {file}", self.rows * self._longest, MAX_ARRAY_BYTES // 8)
        self.width = _filled_width(header)
        if lengths.min() >= self.width:
            self._frame = self._parse(na_values=["", "nan", "NaN"], float_precision="round_trip")
            self.width = max(self.width, _filled_width(self._frame.notna().any().tolist()))
        if header and self.width > _filled_width(header):
            raise BeamcliError(f"{file} has rows with more values than its header has names.")
        if lengths[shortest := int(lengths.argmin())] < self.width:
            raise BeamcliError(
                f"{self.place(shortest)}: {lengths[shortest]} values, where the table has "
                f"{self.width} columns. Is the line cut short, or a separator out of place?"
            )
        header = header[: self.width] or [str(column + 1) for column in range(self.width)]
        self.header = [re.sub(r"^Unnamed: [\d.]+$", "", name) for name in header]  # From pandas.
        self.names = [plain_name(name) for name in self.header]

    def _stream(self) -> io.BytesIO:
        stream = io.BytesIO(self._content)
        for _ in range(self._start):
            stream.readline()
        return stream

    def _csv_reader(self) -> Any:
        return _csv_reader(io.TextIOWrapper(self._stream(), "utf-8"), self._separator)

    def _parse(self, **options: Any) -> "pd.DataFrame":
        import pandas as pd  # pandas is slow to import, and most sources have no table.

        options |= {"sep": self._separator, "skipinitialspace": True, "keep_default_na": False}
        with reading(self.file), warnings.catch_warnings(action="ignore"):
            return pd.read_csv(self._stream(), names=range(self._longest), **options)

    def place(self, row: int) -> str:
        """Return "FILE, line N" for a row, as the start of a message."""
        reader = self._csv_reader()
        next(islice(filter(None, reader), row, None))
        return f"{self.file}, line {self._start + reader.line_num}"

    def column(self, *aliases: str) -> int | None:
        """Return the index of the column named by the first of `aliases` present, or None."""
        name = next((alias for alias in aliases if alias in self.names), None)
        if name and self.names.count(name) > 1:
            raise BeamcliError(f"{self.file} has several columns called {name}.")
        return self.names.index(name) if name else None

    def listed(self, columns: Sequence[int]) -> str:
        """The columns' names, shortened for a message."""
        names = [self.header[column] or "(unnamed)" for column in columns]
        return ", ".join(names if len(names) <= 8 else [*names[:5], "...", names[-1]])

    def lacks(self, wanted: str) -> BeamcliError:
        """The error for a table whose header does not have what is `wanted`."""
        names = self.listed(range(self.width))
        return BeamcliError(f"{self.file} has the columns {names}. It needs {wanted}")

    def is_numeric(self, column: int) -> bool:
        """Whether every cell of a column is a plain number or empty."""
        return self._frame[column].dtype.kind in "iuf"

    def values(self, column: int) -> np.ndarray:
        """A column (rows,) by which to group rows: numbers if `is_numeric`, and otherwise text.

        The text is `folded`, and is empty where it is missing.
        """
        if self.is_numeric(column):
            return self._frame[column].to_numpy()
        codes, texts = self._distinct_cells([column], None)
        labels = ["" if label in _MISSING else label for label in map(folded, texts)]
        return np.array(labels, object)[codes[:, 0]]

    def text(self, columns: Sequence[int], rows: int | None = None) -> np.ndarray:
        """The cells (rows, columns) as text, in the first `rows` rows or in all."""
        codes, texts = self._distinct_cells(columns, rows)
        return np.array(texts, object)[codes]

    def sample(self, columns: Sequence[int]) -> np.ndarray:
        """Return the first 500 rows as numbers (rows, columns), with NaN in non-numeric cells."""
        codes, texts = self._distinct_cells(columns, 500)
        return np.array([number(text.replace(",", ".")) for text in texts], float)[codes]

    def numbers(self, columns: Sequence[int], kind: type = float, removed: str = "") -> np.ndarray:
        """The cells (rows, columns) as float or complex, with NaN where a value is missing.

        Text that matches the regular expression `removed` is first taken out of each cell.
        """
        if all(map(self.is_numeric, columns)):
            return self._frame[list(columns)].to_numpy(kind)
        codes, texts = self._distinct_cells(columns, None)
        plain = [re.sub(removed, "", text) for text in texts] if removed else texts
        # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
        if self._separator == ";" and any("," in text for text in texts):
            plain = [text.translate(str.maketrans(",.", ".,")) for text in plain]
        values = [number(text, kind) for text in plain]
        if None in values:
            row, place = np.argwhere(codes == values.index(None))[0]
            raise BeamcliError(
                f"{self.place(row)}, column {columns[place] + 1}: "
                f"'{texts[values.index(None)][:40]}' is not a plain number such as -61.5."
            )
        return np.array(values, kind)[codes]

    def _distinct_cells(
        self, columns: Sequence[int], rows: int | None
    ) -> tuple[np.ndarray, list[str]]:
        """Return `codes` (rows, columns) and distinct `texts`. A cell's text is `texts[code]`."""
        import pandas as pd

        cells = self._parse(usecols=columns, nrows=rows, dtype=object)[list(columns)].to_numpy()
        codes, texts = pd.factorize(cells.ravel())
        return codes.reshape(cells.shape), [text.strip() for text in texts]


def read_text(file: File) -> str:
    """The file as UTF-8, with any kind of line end as a newline."""
    with file.open(MAX_TEXT_BYTES) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace").read()
    if "\0" in text:
        raise BeamcliError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    return text


def read_table(file: File) -> Table:
    """A table that is separated by tabs, semicolons, commas or spaces.

    Titles above the header, comments, empty rows and rows of totals are skipped.
    """
    text = f"\n{read_text(file)}"  # `_SKIPPED_LINE` needs a newline before each line.
    opening = text[1:_SAMPLE_CHARACTERS].split("\n")
    # A line with an odd number of quotation marks starts or ends a cell of several lines.
    text = _SKIPPED_LINE.sub(lambda line: line[0] if line[0].count('"') % 2 else "\n", text)[1:]
    # Titles come first, so the last lines are the surest to be rows of the table.
    last_lines = text[-_SAMPLE_CHARACTERS:].rstrip("\n").split("\n")[-_SAMPLE_ROWS:]
    separator = max("\t;, ", key=lambda mark: _how_well_it_splits(mark, last_lines))
    content = (re.sub(r"(?<! ) +\n", "\n", text) if separator == " " else text).encode()
    del text
    with reading(file):
        width = max(map(_filled_width, _rows(_csv_reader(last_lines, separator))), default=0)
        reader = _csv_reader(io.TextIOWrapper(io.BytesIO(content), "utf-8"), separator)
        first = next(dropwhile(lambda cells: _is_title(cells, width), _rows(reader)), [])
        if not first or _is_header(first[: _filled_width(first)]):
            header, start = first, reader.line_num
        else:
            # The rows begin with `first`, which may span several lines.
            start = reader.line_num - 1 - sum(cell.count("\n") for cell in first)
            header = _header_in_comment(opening[:start], separator, width)
    return Table(file, content, start, header, separator)


def number(cell: str, kind: type = float) -> complex | None:
    """A cell's value as `kind`: NaN if it is marked as missing, and None if it is no number."""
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


def folded(label: str) -> str:
    """A label in lower case, in one form of Unicode, and without a final period."""
    return normalize("NFKC", label).casefold().rstrip(".")


def plain_name(name: str) -> str:
    """A name in lower case, with `_` in place of spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _csv_reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(reader: Iterable[list[str]]) -> Iterator[list[str]]:
    return ([cell.strip() for cell in cells] for cells in reader if cells)


def _how_well_it_splits(separator: str, lines: list[str]) -> tuple[int, int]:
    """Count the characters in the numeric cells that a separator gives, and the rows it splits."""
    try:
        rows = [cells for cells in _rows(_csv_reader(lines, separator)) if _filled_width(cells) > 1]
    except csv.Error:
        return -1, 0  # A long line that stays whole is past the limit on a cell's size.
    cells = (cell.replace(",", ".") if separator in ";\t" else cell for row in rows for cell in row)
    return sum(len(cell) for cell in cells if number(cell, complex) is not None), len(rows)


def _filled_width(cells: Sequence[object]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def _is_title(cells: list[str], width: int) -> bool:
    """Whether a leading row is a title, or a label and its value, above a wider table."""
    return _filled_width(cells) < min(3, width) and _is_word(cells[0])


def _is_header(cells: list[str]) -> bool:
    """Whether a first row holds names, or numbers the columns from 0 or 1 as pandas does.

    A row of names may also hold whole numbers, or rising angles after one plain name. Any other
    mix of words and numbers is a row of values with a faulty cell.
    """
    labels = cells[1:] if cells[:1] == [""] else cells
    counts = [[str(first + place) for place in range(len(labels))] for first in (0, 1)]
    if not (words := set(filter(_is_word, cells))):
        return len(labels) > 1 and labels in counts
    rest = [cell for cell in cells if cell not in words and cell.lower() not in _MISSING]
    angles = np.real([number(cell.replace(",", "."), complex) for cell in rest])
    rising = len(rest) > 2 and angles[-1] > 0 and (angles[1:] > angles[:-1]).all()
    return bool(rising and not re.search(r"\d", cells[0])) or all(map(str.isdigit, rest))


def _header_in_comment(lines: list[str], separator: str, width: int) -> list[str]:
    """The names in the last comment among `lines`, which is where NumPy writes a header.

    If spaces separate the cells, a sentence could pass for a header. One of the names must then
    look like a column's name, for example by holding a digit or the word "beam".
    """
    comments = [match[1] for line in lines if (match := re.match(_COMMENT, line))]
    header = next(_rows(_csv_reader(comments[-1:], separator)), [])
    named = separator != " " or re.search(r"(?i)\d|beam|rs[sr]|\b[xy]\b|_", " ".join(header))
    return header if named and len(header) == width > 1 else []


def _is_word(cell: str) -> bool:
    return number(cell.replace(",", "."), complex) is None
