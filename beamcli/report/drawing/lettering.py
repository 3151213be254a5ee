"""Users' text in figures: never read as markup, in a font that has its letters, and wrapped."""

import logging
import textwrap
from collections.abc import Iterable
from functools import cache

import matplotlib
from matplotlib import font_manager

from beamcli.report.latex import escaped

_logger = logging.getLogger(__name__)


def lettered(text: str, width: int = 1000) -> str:
    """`text` as Matplotlib must be given it, in lines that break at spaces, colons and commas."""
    text = "".join(
        letter if _can_show(letter) else f"<U+{ord(letter):04X}>"
        for letter in " ".join(text.split())
    )
    # Text wraps at tabs too, and those are then taken out.
    breakable = text.replace(":", ":\t").replace(",", ",\t")
    lines = textwrap.wrap(breakable, width, expand_tabs=False, replace_whitespace=False)
    lines = [line.replace("\t", "") for line in lines]
    if matplotlib.rcParams["text.usetex"]:
        return "\n".join(map(escaped, lines))
    return "\n".join(lines).replace("$", r"\$")


def fonts_for(names: Iterable[str]) -> list[str]:
    """The style's font families, followed by installed ones that have the letters of `names`."""
    letters = sorted({letter for name in names for letter in name if not letter.isascii()})
    if missing := [letter for letter in letters if not _family_with(letter)]:
        _logger.warning(
            "No installed font has the letters %s, so figures give their code points. Install a "
            "font such as Noto Sans CJK, and delete the font list in %s.",
            "".join(missing),
            matplotlib.get_cachedir(),
        )
    families = filter(None, map(_family_with, letters))
    return list(dict.fromkeys([*matplotlib.rcParams["font.family"], *families]))


def _can_show(letter: str) -> bool:
    return letter.isprintable() and (letter.isascii() or _family_with(letter) is not None)


@cache
def _family_with(letter: str) -> str | None:
    # Matplotlib's own font comes first. Its Last Resort font draws every letter as a box.
    upright = [
        font
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
    ]
    for font in sorted(upright, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        try:
            if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
        except (OSError, RuntimeError):  # Removed since Matplotlib listed it.
            continue
    return None
