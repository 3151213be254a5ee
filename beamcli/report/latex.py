"""Tables for LaTeX's booktabs package, which compile whatever the names in them."""

import unicodedata
from collections.abc import Iterable, Sequence

_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
# What pdfLaTeX sets with no package: these signs, these Greek letters as mathematics, and a Latin
# letter under one of these accents.
_SIGNS = "ßæÆœŒøØłŁ°±×µ–—"  # noqa: RUF001
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_ACCENTS = str.maketrans(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"
)

# Before \documentclass there is no \section, so the file can tell whether it stands alone.
_OPENING = r"""% Tables for the booktabs package. \input this file, or compile it alone to see them.
\ifdefined\section\def\beamclialone#1{}\else
\documentclass{article}\usepackage{booktabs}\usepackage[landscape,margin=1cm]{geometry}
\def\beamclialone#1{#1}\begin{document}\setlength{\parskip}{1em}\raggedright\fi
"""


def document(tabulars: Iterable[tuple[str, str]]) -> str:
    """From each table's title and code. The titles are set only if the file is compiled alone."""
    parts = [
        rf"\beamclialone{{{escaped(title)}\endgraf}}" + f"\n{code}" for title, code in tabulars
    ]
    return "\n".join([_OPENING, *parts, r"\beamclialone{\end{document}}", ""])


def tabular(headers: Sequence[str], rows: Sequence[Sequence[str]], comment: str) -> str:
    return "\n".join(
        [
            f"% {' '.join(comment.split())}",
            rf"\begin{{tabular}}{{l{'r' * (len(headers) - 1)}}}",
            r"\toprule",
            _row(headers),
            r"\midrule",
            *map(_row, rows),
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def escaped(text: str) -> str:
    return "".join(map(_letter, unicodedata.normalize("NFC", " ".join(text.split()))))


def _row(cells: Sequence[str]) -> str:
    row = " & ".join(map(escaped, cells))
    # The line break before it would take a bracket or a star for its own argument.
    return ("{}" + row if row.startswith(("[", "*")) else row) + r" \\"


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
