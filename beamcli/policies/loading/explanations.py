"""Turns an error in a user's code into one message that names the file and the line."""

import linecache
import re
import traceback
from pathlib import Path

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import is_compile_error
from beamcli.provenance.own_code import is_users

WRITE_IT_PLAIN = "write the policy as an ordinary class, which may use any library"

_RULES_OF_COMPILING = (
    "Compiled code may use only what Numba supports, its inputs are read-only, and a number that "
    "changes must be in an array or in `scalars`. A policy may be an ordinary class instead."
)


def explain_error(error: BaseException, file: Path) -> BeamcliError:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()  # Numba colours its messages.
    if is_compile_error(error) or text.startswith("No definition for lowering"):
        return _explain_compile_error(text, file)
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    where = _first_users_line(places[::-1]) or file
    if isinstance(error, BeamcliError):
        return BeamcliError(f"{where}: {text}")
    cause = ": ".join(filter(None, [type(error).__name__, text.partition("\n")[0].rstrip(".")]))
    return BeamcliError(f"{where}: {cause}.")


def _explain_compile_error(text: str, file: Path) -> BeamcliError:
    """Shorten Numba's nested error messages to the innermost cause, with its file and line."""
    innermost = text.rpartition("Failed in nopython mode pipeline")[2].removeprefix(" (")
    lines = [line.strip() for line in innermost.splitlines() if not line.startswith("step: ")]
    cause = next(filter(None, lines), "").removesuffix(" found for signature:").rstrip(".")
    where = _first_users_line(re.findall(r'File "(.+?)", line (\d+)', innermost + text))
    # For an unknown name and for an assignment to a field, Numba gives no place.
    if not where and (unknown := re.search(r"name '(\w+)'", cause)):
        where = line_with(rf"\b{unknown[1]}\b", file)
    if not where and (assigned := re.search(r"\.(\w+) = ", cause)):
        where = line_with(rf"\.{assigned[1]}\b[\w., ]*[-+*/|&%]?=(?!=)", file)
    return BeamcliError(f"{where or file}: cannot be compiled: {cause}. {_RULES_OF_COMPILING}")


def line_with(pattern: str, file: Path) -> str:
    """The text "FILE, line N" for the first line of code that matches, or else just the file."""
    linecache.checkcache(str(file))
    for number, line in enumerate(linecache.getlines(str(file)), 1):
        if re.search(pattern, line.partition("#")[0]):
            return f"{file}, line {number}"
    return str(file)


def _first_users_line(places: list[tuple[str, int | None]]) -> str | None:
    for name, line in places:
        # Numba gives paths relative to the working folder, and a notebook's cell is no file.
        file = str(Path(name).resolve()) if Path(name).is_file() else name
        if is_users(file) and (Path(file).is_absolute() or linecache.getline(file, 1)):
            return f"{file}, line {line}"
    return None
