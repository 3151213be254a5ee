"""Digests of source code, and whose a file is: beamcli's, a library's or the user's.

A digest is of a file's syntax tree, so comments, layout and Python's version do not count.
"""

import ast
import hashlib
import json
import re
import sysconfig
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from beamcli import IMPORTED_AT_NS
from beamcli.errors import BeamcliError
from beamcli.files import write_text

PACKAGE = Path(__file__).parents[1]

# Modules that check, name, load, copy or compile. They may refuse, but they change no number.
_BYSTANDERS = re.compile(
    r"__init__|errors|limits|files|cores|declarations|provenance/|readers/|settings/(?!running)"
    r"|kernels/(compiler|copying|internals)|policies/registry"
    r"|policies/loading/(spec|needs|user_files|explanations)"
)
_PROSE = re.compile(r"[A-Za-z]{2}[,.:;]? | [A-Za-z]{2}")
_FOR_PEOPLE = ("annotation", "returns", "type_comment", "kind", "ctx")
_PYTHONS_FOLDERS = {
    Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")
}


@cache
def simulator_digest() -> str:
    """Of the package `simulator` and all that it computes with. Runs of a ranking agree in it."""
    return _digest((PACKAGE / "simulator").rglob("*.py"), with_imports=True)


@cache
def module_digest(name: str) -> str:
    """Of a module of ours, such as a built-in policy's, and all that it computes with."""
    return _digest(_computing_files(name, PACKAGE), with_imports=True)


@cache
def source_digest(*parts: str) -> str:
    """Of these folders and files of the package."""
    paths = [PACKAGE / part for part in parts]
    return _digest(
        file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])
    )


def users_digest(sources: Iterable[bytes]) -> str:
    """Of a user's files. Their texts count, since one may name a file of weights."""
    return _hash(sorted(_hash(_meaning(ast.parse(source), prose=True)) for source in sources))


@cache
def package_digest() -> str:
    """A hash of all our text. Each worker takes it on starting, so it does no parsing."""
    return _hash([file.read_text(encoding="utf-8") for file in sorted(PACKAGE.rglob("*.py"))])


def check_not_edited() -> None:
    """Refuse to work if the code in memory may not be the code that the digests read."""
    for file in PACKAGE.rglob("*.py"):
        if IMPORTED_AT_NS < file.stat().st_mtime_ns <= time.time_ns():
            raise BeamcliError(f"{file} has changed since beamcli was imported: restart Python.")


def imported_names(node: ast.AST, package: str = "") -> Iterator[str]:
    """Every dotted name that an import statement anywhere under `node` may mean as a module."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = package.rsplit(".", node.level - 1)[:1] if node.level else []
        module = ".".join(filter(None, [*above, node.module]))
        yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
    for field in ("body", "orelse", "handlers", "finalbody", "cases"):
        for statement in getattr(node, field, ()):
            yield from imported_names(statement, package)


def module_files(name: str, folder: Path) -> list[Path]:
    """The source files in `folder` that importing `name` from there would run."""
    path, files = folder, []
    for part in filter(None, name.split(".")):
        path /= part
        files += [path / "__init__.py", path.with_suffix(".py")]
    return [file for file in files if file.is_file()]


def is_beamcli(file: str) -> bool:
    return Path(file).is_relative_to(PACKAGE)


@cache
def is_library(file: str) -> bool:
    """Whether a file belongs to Python or to an installed package other than beamcli."""
    if not Path(file).is_absolute() or is_beamcli(file):
        return file.startswith("<frozen ")
    return any(map(_is_installed, {Path(file), Path(file).resolve()}))


@cache
def _is_installed(path: Path) -> bool:
    if path in _PYTHONS_FOLDERS or path.name in ("site-packages", "dist-packages"):
        return True
    if path == path.parent:
        return False
    if _is_installed(path.parent) or path.name in _installed_in(path.parent):
        return True
    is_package = (path / "__init__.py").is_file()
    return is_package and any(any(path.rglob(f"*{ending}")) for ending in (".so", ".pyd"))


@cache
def _installed_in(folder: Path) -> set[str]:
    """The names that an installer put there, as with `pip install --target`."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return {name for record in records for name in re.findall(r"(?m)^[^/,\n]+", record)}


def _digest(files: Iterable[Path], with_imports: bool = False) -> str:
    """Of files of ours and, `with_imports`, of all that they compute with, however indirectly."""
    reached, known, digests = list(files), _known_summaries(), []
    count = len(known)
    for file in reached:
        source = file.read_bytes()
        key = hashlib.sha256(source).hexdigest()
        digest, names = known.get(key) or known.setdefault(key, _summary(source))
        digests.append(digest)
        for name in names if with_imports else ():
            reached += [each for each in _computing_files(name, PACKAGE) if each not in reached]
    if len(known) > count:
        with suppress(BeamcliError):  # The package may be read-only.
            write_text(_summaries_path(), json.dumps(dict(known)))
    return _hash(sorted(digests))


def _summary(source: bytes) -> tuple[str, list[str]]:
    """A file's digest, and the names that it imports from beamcli."""
    tree = ast.parse(source)
    names = [name for name in imported_names(tree) if name.startswith("beamcli.")]
    return _hash(_meaning(tree, prose=False)), names


@cache
def _known_summaries() -> dict[str, Any]:
    """By a hash of each file's bytes. Parsing them all would slow every command by a third."""
    try:
        return dict(json.loads(_summaries_path().read_bytes()))
    except (OSError, ValueError):
        return {}


@cache
def _summaries_path() -> Path:
    rules = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16]
    return Path(cache_from_source(__file__)).with_name(f"digests.{rules}.json")


@cache
def _computing_files(name: str, package: Path) -> list[Path]:
    files = module_files(name, package.parent)
    return [file for file in files if not _BYSTANDERS.match(file.relative_to(package).as_posix())]


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _meaning(node: Any, prose: bool) -> object:
    """A syntax tree as nested lists, less docstrings and annotations, and messages unless `prose`.

    Empty fields are left out, since each release of Python adds some.
    """
    if isinstance(node, list):
        return [_meaning(member, prose) for member in node if not _is_docstring(member)]
    if not isinstance(node, ast.AST):
        return node
    if not prose and _is_message(node):
        return "message"
    fields = ((name, getattr(node, name)) for name in node._fields if name not in _FOR_PEOPLE)
    kept = [(name, _meaning(value, prose)) for name, value in fields if value not in (None, [])]
    return [type(node).__name__, *kept]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_message(node: ast.AST) -> bool:
    if isinstance(node, ast.JoinedStr):
        return any(map(_is_message, node.values))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(_PROSE.search(node.value))
    return isinstance(node, ast.Raise)
