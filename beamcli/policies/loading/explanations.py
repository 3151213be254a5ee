"""A failure in a user's policy, as one message with the file, the line and what to do."""

import linecache
import re
import traceback
from pathlib import Path

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import is_compile_error
from beamcli.provenance.own_code import is_users

WRITE_IT_PLAIN = "write the policy as an ordinary class, which may use any library"

_KEEP_IT = f"Keep a changing number in an array or in `scalars`, or {WRITE_IT_PLAIN}."
_ADVICE = {
    "read-only|readonly": "What a policy is given is read-only: change a copy of it.",
    "out of bounds|out of range": "Check the index, and the size that the array was given.",
    "can't set attribute": _KEEP_IT,
}


def explain_error(error: BaseException, policy_file: Path) -> BeamcliError:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    # Numba nests an error per call; the innermost is the last.
    innermost = re.split(r"Failed in nopython mode pipeline.*", text)[-1]
    cause = innermost.strip().partition("\n")[0].removesuffix(" found for signature:").rstrip(".")
    if assigned := re.search(r"lowering .*\.(\w+) = |resolve setattr: .*\.(\w+) = ", text):
        field = assigned[assigned.lastindex or 0]
        where = line_with(rf"\.{field}\b[\w., ]*[-+*/|&%]?=(?!=)", policy_file)
        return BeamcliError(f"{where}: a tuple's field {field} cannot be assigned. {_KEEP_IT}")
    compiling = is_compile_error(error)
    advice = next((said for sign, said in _ADVICE.items() if re.search(sign, innermost)), "")
    if compiling and not advice:
        advice = f"Use only what Numba compiles, or {WRITE_IT_PLAIN}."
    kind = "cannot be compiled" if compiling else type(error).__name__
    where = _place(error, innermost + text, cause, policy_file)
    if isinstance(error, BeamcliError):
        return BeamcliError(f"{where}: {text or kind}")
    return BeamcliError(f"{': '.join(filter(None, (where, kind, cause)))}. {advice}".rstrip())


def line_with(pattern: str, file: Path) -> str:
    """The file, and its first line of code that matches, if any."""
    linecache.checkcache(str(file))
    for number, line in enumerate(linecache.getlines(str(file)), 1):
        if re.search(pattern, line.partition("#")[0]):
            return f"{file}, line {number}"
    return str(file)


def _place(error: BaseException, text: str, cause: str, policy_file: Path) -> str:
    """The innermost line of the user's own that `error` points to."""
    places = [
        (quoted or bare, line or bracketed)
        for quoted, line, bare, bracketed in re.findall(
            r'File "(.+?\.py)", line (\d+)| at (.+?\.py) \((\d+)\)', text
        )
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    frames = traceback.extract_tb(error.__traceback__)
    places += [(frame.filename, frame.lineno) for frame in frames[::-1]]
    for name, line in places:
        # Numba gives paths relative to the working folder.
        file = Path(name).resolve() if Path(name).is_file() else Path(name)
        if file == policy_file or (is_users(str(file)) and linecache.getline(str(file), 1)):
            return f"{file}, line {line}"
    # For a name that does not exist, Numba gives no place.
    missing = re.search(r"(?:name|attribute) '(\w+)'", cause)
    return line_with(rf"\b{missing[1]}\b", policy_file) if missing else str(policy_file)
