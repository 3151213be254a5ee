"""Tables for LaTeX's booktabs package, which fit one column of IEEEtran or span two."""

from collections.abc import Collection, Iterable

from beamcli.report.text import escaped, split_tex, wrapped
from beamcli.results.tables import Table, column_groups

# The widths of IEEEtran's column and text, and the space between two columns of a table.
_COLUMN_POINTS, _PAGE_POINTS, _GUTTER_POINTS = 252, 516, 8
_NAME_LETTERS = 30
# In 8-point Times, no letter is wider than its entry here, or than 4 points if it has none.
_LETTER_POINTS = {
    **dict.fromkeys("ABCDEGHKLNOQRTUVXYZw", 5.8),
    **dict.fromkeys("MW%@", 8.0),
    **dict.fromkeys("m&+<>", 6.3),
    **dict.fromkeys("FPS=", 4.6),
    **dict.fromkeys("acesz", 3.6),
    **dict.fromkeys("-()[]Ifr", 2.7),
    **dict.fromkeys(" .,:;/ijlt", 2.3),
}

# Before \documentclass there is no \section, so the file can tell whether it stands alone.
# Inside a float there is a \@captype, and the tables then leave out their own floats.
_OPENING = r"""% Every table of the report. \input this file, or compile it alone to see them.
% It needs the booktabs package. The folder tables holds each table as a file of its own.
\ifdefined\section\def\beamclialone#1{}\else
\documentclass{article}\usepackage{booktabs}\usepackage[margin=1cm]{geometry}
\def\beamclialone#1{#1}\begin{document}\fi
\begingroup\ifcsname @captype\endcsname\def\caption#1{}\def\label#1{}\def\clearpage{}
\renewenvironment{table}[1][]{}{\par}\renewenvironment{table*}[1][]{}{\par}\fi
"""
# LaTeX fails when too many floats wait for a place.
_FLOATS_AT_ONCE = 16


def document(floats: Iterable[str]) -> str:
    """Join tables into a file that compiles alone, and that a paper can also \\input."""
    parts = [
        code if number % _FLOATS_AT_ONCE else code + "\\clearpage\n"
        for number, code in enumerate(floats, 1)
    ]
    return "\n".join([_OPENING, *parts, r"\endgroup\beamclialone{\end{document}}", ""])


def table_float(table: Table, name: str, tex_labels: Collection[str] = ()) -> str:
    """Write a table as a float with the label tab:`name`.

    Headers and long names are broken into lines. The float is a `table` if it then fits a column,
    and otherwise a `table*`. Columns that do not fit the page continue underneath.
    """
    cells = [[_lines(text, tex_labels) for text in row] for row in table.rows]
    full_rows = [row for row in cells if len(row) > 1]
    headers, widths = [], []
    for header, *column in zip(table.headers, *full_rows, strict=True):
        lines = [line for cell in column for line in cell]
        letters = max(map(len, [*lines, *header.split()]))
        headers.append(wrapped(header, min(max(letters, 12), _NAME_LETTERS)))
        widths.append(max(map(_points, [*lines, *headers[-1]])) + _GUTTER_POINTS)
    parts = [[0, *part] for part in column_groups(widths, 1, _PAGE_POINTS - widths[0])]

    def row_code(row: list[list[str]], number: int, columns: list[int]) -> str:
        if len(row) == 1:
            heading = _stacked(row[0], "l", tex_labels)
            return (
                rf"\addlinespace\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\itshape {heading}}} \\"
            )
        codes = []
        for column in columns:
            code = _stacked(row[column], "r" if column else "l", tex_labels)
            codes.append(rf"\textbf{{{code}}}" if (number, column) in table.bold else code)
        line = " & ".join(codes)
        # The line break before a row would take a leading bracket or star as its argument.
        guard = "{}" if line.startswith(("[", "*", "(")) else ""
        return rf"{guard}{line} \\"

    def tabular(columns: list[int]) -> str:
        lines = [rf"\begin{{tabular}}{{@{{}}l{'r' * (len(columns) - 1)}@{{}}}}", r"\toprule"]
        if table.over:
            over = _stacked(wrapped(table.over, _NAME_LETTERS), "c", ())
            lines.append(rf" & \multicolumn{{{len(columns) - 1}}}{{c@{{}}}}{{{over}}} \\")
            lines.append(rf"\cmidrule(l){{2-{len(columns)}}}")
        lines += [row_code(headers, -1, columns), r"\midrule"]
        lines += [row_code(row, number, columns) for number, row in enumerate(cells)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}\par\smallskip"])

    over_points = max(map(_points, wrapped(table.over, _NAME_LETTERS))) + _GUTTER_POINTS
    width = widths[0] + max(sum(widths[1:]), over_points) - _GUTTER_POINTS
    kind = "table" if width <= _COLUMN_POINTS else "table*"
    notes = [escaped(note) + r"\par" for note in table.notes]
    label = name.encode("ascii", "ignore").decode()
    return "\n".join(
        [
            rf"\begin{{{kind}}}[tp]",
            rf"\caption{{{escaped(table.title)}}}\label{{tab:{label}}}",
            rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{_GUTTER_POINTS // 2}pt}}",
            *map(tabular, parts),
            *notes,
            rf"\end{{{kind}}}",
            "",
        ]
    )


def _lines(text: str, tex_labels: Collection[str]) -> list[str]:
    """Break a cell into lines. A TeX label stays whole."""
    label, rest = split_tex(text, tex_labels)
    if label and len(text) > _NAME_LETTERS:
        return [label, *filter(None, wrapped(rest, _NAME_LETTERS))]
    return wrapped(text, _NAME_LETTERS)


def _stacked(lines: list[str], alignment: str, tex_labels: Collection[str]) -> str:
    codes = [
        label + escaped(rest) for label, rest in (split_tex(line, tex_labels) for line in lines)
    ]
    if len(codes) == 1:
        return codes[0]
    body = r"\\{}".join(codes)
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _points(text: str) -> float:
    """Return an upper bound on the text's width in points. A rare letter may print as (U+XXXX)."""
    plain = sum(_LETTER_POINTS.get(letter, 4 if letter.isascii() else 8) for letter in text)
    return plain if text.isascii() else plain + 30 * escaped(text).count("(U+")
