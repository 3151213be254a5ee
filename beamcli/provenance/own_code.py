"""Digests of source code, and whose a file is: beamcli's, a library's or the user's.

A digest is of a file's syntax tree, so comments, layout and Python's version do not count.
"""

import ast
import hashlib
import re
import sysconfig
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from beamcli import IMPORTED_AT_NS
from beamcli.errors import BeamcliError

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
    return _digest(_reached((PACKAGE / "simulator").rglob("*.py")))


def module_digest(name: str) -> str:
    """Of a module of ours, such as a built-in policy's, and all that it computes with."""
    return _digest(_reached(module_files(name, PACKAGE.parent)))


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


def _reached(files: Iterable[Path]) -> list[Path]:
    """`files`, and the modules of ours that they import, however indirectly."""
    reached = list(files)
    for file in reached:
        reached += _read(file)[1].difference(reached)
    return reached


@cache
def _read(file: Path) -> tuple[str, set[Path]]:
    """The digest of a file of ours, and the files that it imports and computes with."""
    tree = ast.parse(file.read_bytes())
    imported = {
        each
        for name in imported_names(tree)
        if name.startswith("beamcli.")
        for each in module_files(name, PACKAGE.parent)
        if not _BYSTANDERS.match(each.relative_to(PACKAGE).as_posix())
    }
    return _hash(_meaning(tree, prose=False)), imported


def _digest(files: Iterable[Path]) -> str:
    return _hash(sorted(_read(file)[0] for file in files))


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
