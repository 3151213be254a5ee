"""Users' text in tables and figures: broken into lines, escaped for LaTeX, or written as CSV."""

import csv
import io
import textwrap
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from beamcli.files import spreadsheet_text

_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
# Without any package, pdfLaTeX can set these signs, these Greek letters as mathematics, and a
# Latin letter under one of these accents.
_SIGNS = "ßæÆœŒøØłŁ°±×µ–—"  # noqa: RUF001
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_ACCENTS = str.maketrans(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"
)


def split_tex(text: str, tex_labels: Collection[str]) -> tuple[str, str]:
    """Split a policy's name into the TeX label that it starts with, if any, and the rest."""
    label = max((label for label in tex_labels if text.startswith(label)), key=len, default="")
    return label, text.removeprefix(label)


def wrapped(text: str, letters: int) -> list[str]:
    """Break text into lines of at most so many letters, at spaces, colons and commas."""
    if len(text := " ".join(text.split())) <= letters:
        return [text]
    # A tab marks each place where a line may break without a space, and is then taken out.
    breakable = text.replace(":", ":\t").replace(",", ",\t")
    lines = textwrap.wrap(breakable, letters, expand_tabs=False, replace_whitespace=False)
    return [line.replace("\t", "") for line in lines]


def escaped(text: str) -> str:
    """Write text so that LaTeX prints it as it is."""
    return "".join(map(_letter, unicodedata.normalize("NFC", text.replace("\n", " "))))


def csv_text(blocks: Sequence[Mapping[str, Any]]) -> str:
    """Return CSV text with the rows of each of `blocks` in turn.

    A block maps each column's name to a list of values, or to one value for all of its rows.
    Numbers have six digits, and an unknown value is an empty cell. Importing pandas for this
    would add a quarter to the time of a short report.
    """
    names, stream = list(dict.fromkeys(name for block in blocks for name in block)), io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, names))
    for block in blocks:
        lists = {
            name: _cells(column)
            for name, column in block.items()
            if isinstance(column, list | tuple | np.ndarray)
        }
        rows = max(map(len, lists.values()), default=1)
        columns = (lists.get(name, [_cell(block.get(name))] * rows) for name in names)
        writer.writerows(zip(*columns, strict=True))
    return stream.getvalue()


def _cells(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":  # A map has thousands.
        return ("%.6g\n" * len(column) % tuple(column.tolist())).replace("nan", "").splitlines()
    return list(map(_cell, column))


def _cell(value: Any) -> Any:
    if isinstance(value, float | np.floating):
        return f"{value:.6g}".replace("nan", "")
    return spreadsheet_text(value) if isinstance(value, str) else value


def _letter(letter: str) -> str:
    if letter in _SIGNS or (letter.isascii() and letter.isprintable()):
        return _ESCAPES.get(letter, letter)
    if letter in _GREEK:
        name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
        return rf"\ensuremath{{\{name.capitalize() if letter.isupper() else name}}}"
    parts = unicodedata.normalize("NFD", letter).translate(_ACCENTS)
    if len(parts) == 2 and parts.isascii() and parts[0].isalpha():
        return rf"\{parts[1]}{{{parts[0]}}}"
    code = f"(U+{ord(letter):04X})"
    # XeLaTeX and LuaLaTeX take any letter, where pdfLaTeX would stop.
    return rf"\ifdefined\Umathcode {letter}\else{code}\fi{{}}" if letter.isprintable() else code
