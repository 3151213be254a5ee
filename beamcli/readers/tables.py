"""Text tables as scripts and spreadsheets save them, and what their columns' names mean.

The `csv` module parses. Unlike pandas, it tells a row that was cut short from one whose last
cells are empty, and an empty cell is a beam that was not detected.
"""

import csv
import io
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.limits import MAX_TEXT_BYTES
from beamcli.readers.files import File, reading

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
STATION_NOUNS = "bs|station|base_station|gnb|ap|trp|cell|pci"

_ID = "(_?(id|index|idx|no|num|number))?"
_OF_USER = r"((ue|user|rx|gps|pos|position|loc|location)_?)*"
# The usual names of a column in each role.
USUAL_NAMES = {
    "sweep": f"(sweep|point|ue|user|sample|location|frame|burst){_ID}",
    "beam": f"((tx|bs)_?)?(beam|ssb|sector|cri){_ID}",
    "user_beam": f"(rx|ue|user)_?(beam|sector){_ID}",
    "reading": r"(?!(tx|transmit|noise|interference|max|best)_)(\w+_)?"
    "(rsrp|rssi|rss|power|pwr|reading|snr|sinr|gain)(_[a-z]+)?",
    "station": f"({STATION_NOUNS}){_ID}",
    "pass": f"pass{_ID}|seq_index",
    "time": "(time_?stamp|time|t)(_[mun]?s)?",
    **{axis: f"{_OF_USER}{axis}(_pos)?(_m)?" for axis in "xyz"},
    "lat": f"{_OF_USER}lat(itude)?(_deg|_degrees)?",
    "lon": f"{_OF_USER}(lon|long|longitude|lng)(_deg|_degrees)?",
    "ignore": "repeat|repetition|trial",
}

_SAMPLE_ROWS = 30
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
# "#N/A" is a spreadsheet's cell, and a lone "#" is the name of an index column.
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z,;\t]) *(.*)", re.MULTILINE)
_LINE = re.compile(r".*\n|.+")
_TOTAL = re.compile(r"(totals?|sum|mean|average):?", re.IGNORECASE)
_NUMBER_IN_NAME = re.compile(r"([-+]?\d{1,9}(?:[.,]\d{1,20})?)")
# The dash of beam-3 is a hyphen, whereas those of az-30 and steer=-30 are signs.
_HYPHEN = re.compile(r"(?<!az)(?<!azimuth)(?<!angle)(?<!theta)(?<!phi)(?<=[a-z])-\d", re.IGNORECASE)

Row = tuple[int, list[str]]


class Series(NamedTuple):
    """Columns whose names differ only in numbers, in the order of those numbers.

    For `tx0_rx1_dbm` the `words` are tx_rx_dbm, the `nouns` are tx and rx, and the column's row
    of `numbers` is 0, 1.
    """

    words: str
    nouns: list[str]
    numbers: np.ndarray
    columns: list[int]


class Table:
    """`cells` is text (rows, columns), and `lines` has each row's line in the file.

    `names` are in lower case, with `_` between words: "Beam 3 (dBm)" is `beam_3_dbm`. Without a
    header they are the columns' numbers, from 1. `stated` has the columns to which `--column` gives
    each role, `roles` adds those that have one by their usual name, and `others` are the rest.
    """

    def __init__(self, file: File, header: list[str], rows: list[Row], separator: str) -> None:
        self.file, self.has_header, self._separator = file, bool(header), separator
        self.lines = [line for line, _ in rows]
        self.cells = np.array([cells for _, cells in rows], object)
        header = header or [str(column + 1) for column in range(self.cells.shape[1])]
        self.header = [re.sub(r"^Unnamed: [\d.]+$", "", name) for name in header]  # From pandas.
        self.names, self.width = [plain_name(name) for name in self.header], len(header)
        self.assign_roles(())

    def assign_roles(self, choices: Iterable[str]) -> None:
        """Each choice is ROLE=NAME, in which * stands for any text."""
        self.stated: dict[str, list[int]] = defaultdict(list)
        for role, _, name in dict.fromkeys(choice.partition("=") for choice in choices):
            if (role := plain_name(role)) not in USUAL_NAMES:
                raise unknown("role in --column ROLE=NAME:", role, USUAL_NAMES)
            pattern = "*".join(map(plain_name, name.split("*")))
            alike = [n for n, each in enumerate(self.names) if fnmatchcase(each, pattern)]
            if not (columns := [n for n in alike if self.header[n] == name] or alike):
                raise unknown(f"column of {self.file}", name, self.header[:40])
            if any(set(columns) & set(each) for each in self.stated.values()):
                raise BeamcliError(f"--column names {name} twice.")
            self.stated[role] += columns
        free = sorted(set(range(self.width)).difference(*self.stated.values()))
        self.roles = {
            role: self.stated[role] or [n for n in free if is_named(role, self.names[n])]
            for role in USUAL_NAMES
        }
        self.others = sorted(set(free).difference(*self.roles.values()))

    def only(self, role: str) -> list[int]:
        """The columns in `role`, of which there may be one at most."""
        if len(columns := self.roles[role]) > 1:
            raise self.lacks(f"one {role} column, not {self.listed(columns)}.", f"{role}=NAME")
        return columns

    def column(self, *aliases: str) -> int | None:
        """The column that has the first of `aliases` found as its name."""
        name = next((alias for alias in aliases if alias in self.names), None)
        if name and self.names.count(name) > 1:
            raise BeamcliError(f"{self.file} has several columns called {name}.")
        return self.names.index(name) if name else None

    def series(self, columns: Iterable[int], shortest: int = 2) -> list[Series]:
        """Every series among `columns`."""
        alike: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
        for column in columns:
            parts = _NUMBER_IN_NAME.split(self.header[column].replace("\N{MINUS SIGN}", "-"))
            if len(parts) > 1:
                alike[tuple(map(plain_name, parts[::2]))][column] = parts[1::2]
        found = []
        for words, members in (each for each in alike.items() if len(each[1]) >= shortest):
            numbers = np.char.replace(list(members.values()), ",", ".").astype(float)
            if _HYPHEN.search(self.header[min(members)]):
                numbers = np.where(np.signbit(numbers).all(axis=0), -numbers, numbers)
            varying = np.flatnonzero(np.ptp(numbers, axis=0)).tolist() or [len(words) - 2]
            numbers, order = np.unique(numbers[:, varying], axis=0, return_index=True)
            if len(order) < len(members):
                raise BeamcliError(f"{self.file} repeats one of {self.listed(list(members))}.")
            nouns, ordered = [words[n] for n in varying], np.array(list(members))[order].tolist()
            found.append(Series("_".join(filter(None, words)), nouns, numbers, ordered))
        return found

    def listed(self, columns: Sequence[int]) -> str:
        """The columns' names for a message."""
        names = [self.header[column] or "(unnamed)" for column in columns]
        return ", ".join(names if len(names) <= 8 else [*names[:5], "...", names[-1]])

    def lacks(self, wanted: str, choice: str = "") -> BeamcliError:
        """The refusal of a header that does not have what is `wanted`, with the remedy."""
        remedy = f" Give --column {choice}." if choice else ""
        names = self.listed(range(self.width))
        return BeamcliError(f"{self.file} has the columns {names}. It needs {wanted}{remedy}")

    def labels(self, columns: Sequence[int]) -> np.ndarray:
        """The text in `columns`, (rows, columns)."""
        return self.cells[:, columns]

    def numbers(self, columns: Sequence[int], kind: type = float, blank: str = "") -> np.ndarray:
        """The values (rows, columns), NaN if missing. What matches `blank` is removed first."""
        cells = self.labels(columns)
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        decimal_comma = self._separator == ";" and any("," in cell for cell in cells.flat)
        marks = str.maketrans(",.", ".,") if decimal_comma else {}
        plain = (re.sub(blank, "", cell) for cell in cells.flat) if blank else cells.flat
        values = [number(cell.translate(marks) if marks else cell, kind) for cell in plain]
        if None in values:
            row, place = divmod(values.index(None), len(columns))
            raise BeamcliError(
                f"{self.file}, line {self.lines[row]}, column {columns[place] + 1}: "
                f"'{cells[row, place][:40]}' is not a plain number such as -61.5."
            )
        return np.array(values, kind).reshape(cells.shape)


def is_named(role: str, name: str) -> bool:
    """Whether `name` is a usual one for `role`."""
    return bool(re.fullmatch(USUAL_NAMES[role], name))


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
    rows = list(_records(file, text, separator))
    width = max((_filled_width(cells) for _, cells in rows), default=0)
    rows = list(dropwhile(lambda row: _is_title(row[1], width), rows))
    has_header = bool(rows) and _is_header(rows[0][1][:width])
    if len(rows) <= has_header:
        raise BeamcliError(f"{file} holds no rows of values.")
    if has_header:
        header = rows.pop(0)[1][:width]
        rows = rows[1:] if rows[1:] and not "".join(rows[0][1]).strip("-") else rows  # A rule.
        if _filled_width(header) < width:
            raise BeamcliError(f"{file} has rows with more values than its header has names.")
    else:  # NumPy writes its header as a comment.
        comments = _COMMENT.findall("\n".join(text.split("\n", rows[0][0])[:-1]))
        header = next(_records(file, "".join(comments[-1:]), separator), (0, []))[1]
        named = any(_has_role(name) or _NUMBER_IN_NAME.search(name) for name in header)
        header = header if named and len(header) == width else []
    rows[1:] = [row for row in rows[1:] if not _is_total(row[1])]
    for line, cells in rows:
        if len(cells) < width:
            raise BeamcliError(
                f"{file}, line {line}: {len(cells)} values, where the table has {width} columns. "
                "Is the line cut short, or a separator out of place?"
            )
        del cells[width:]
    return Table(file, header, rows, separator)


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
            row_ended, cells = True, [sys.intern(cell.strip()) for cell in record]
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

    A word among measured values is a faulty cell, and makes no header. Angles may follow a name.
    """
    labels = cells[1:] if cells[:1] == [""] else cells
    counts = [[str(first + place) for place in range(len(labels))] for first in (0, 1)]
    if not (words := set(filter(_is_word, cells))):
        return len(labels) > 1 and labels in counts
    rest = [cell for cell in cells if cell not in words and cell.lower() not in _MISSING]
    angles = np.real([number(cell.replace(",", "."), complex) for cell in rest])
    rising = len(rest) > 2 and _has_role(cells[0]) and (angles[1:] > angles[:-1]).all()
    return bool(rising) or all(map(str.isdigit, rest))


def _has_role(name: str) -> bool:
    return any(is_named(role, plain_name(name)) for role in USUAL_NAMES)


def _is_word(cell: str) -> bool:
    return number(cell.replace(",", "."), complex) is None


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
