"""Digests of beamcli's own source files, and whether a file is ours, a library's or the user's.

A digest is a hash of bytes, so even an edited comment changes it, and stored runs are redone.
"""

import ast
import os
import re
import sysconfig
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from beamcli import IMPORTED_AT_NS
from beamcli.errors import BeamcliError
from beamcli.files import digest_of, file_digest

PACKAGE = Path(__file__).parents[1]
# The folders and files that can change a run's numbers, whichever policy it runs.
SIMULATOR_CODE = (
    *("simulator", "kernels", "radio", "dataset", "settings/running.py"),
    *("policies/contract.py", "policies/wrappers.py", "policies/loading"),
    *("policies/inference/wide_beams.py", "provenance/training_record.py"),
)
_POLICY_PACKAGES = ("beamcli.policies", "beamcli.learn")
_PYTHONS_FOLDERS = {
    Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")
}


def simulator_digest() -> str:
    """Hash the simulator's code. Runs are ranked together only if they have the same hash."""
    return source_digest(*SIMULATOR_CODE)


@cache
def source_digest(*parts: str) -> str:
    """The digest of some folders and files of the package, as in `source_digest("kernels")`."""
    paths = [PACKAGE / part for part in parts]
    return _digest(
        file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])
    )


@cache
def module_digest(name: str) -> str:
    """The digest of a built-in policy's module, and of the policies' modules that it imports."""
    files = list(_own_files(name))
    for file in files:  # The list grows as imports are found.
        files += [found for found in _imported_policy_files(file) if found not in files]
    return _digest(files)


def _digest(files: Iterable[Path]) -> str:
    return digest_of({file.relative_to(PACKAGE).as_posix(): file_digest(file) for file in files})


@cache
def _imported_policy_files(file: Path) -> set[Path]:
    package = ".".join(file.parent.relative_to(PACKAGE.parent).parts)
    names = imported_names(ast.parse(file.read_bytes()), package)
    policies = (name for name in names if name.startswith(_POLICY_PACKAGES))
    return {found for name in policies for found in _own_files(name)}


@cache
def _own_files(name: str) -> list[Path]:
    return module_files(name, PACKAGE.parent)


def check_not_edited() -> None:
    """Refuse to run if beamcli's files have changed, so that digests describe the loaded code."""
    for folder, _, names in os.walk(PACKAGE):  # `Path.rglob` takes three times as long.
        for file in (f"{folder}/{name}" for name in names if name.endswith(".py")):
            if IMPORTED_AT_NS < os.stat(file).st_mtime_ns <= time.time_ns():  # noqa: PTH116
                raise BeamcliError(
                    f"{file} has changed since beamcli was imported: restart Python."
                )


def imported_names(node: ast.AST, package: str = "") -> Iterator[str]:
    """The modules that the import statements under `node` may import, also inside functions.

    `from a import b` gives both "a" and "a.b", since b may be a module. `package` is the package
    that relative imports start from.
    """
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


def is_users(file: str) -> bool:
    """Whether a file, or a notebook's cell, is neither beamcli's nor an installed library's."""
    return file != "<string>" and not is_library(file) and not is_beamcli(file)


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
    # A package with compiled modules cannot be imported twice, so it counts as a library.
    is_package = (path / "__init__.py").is_file()
    return is_package and any(any(path.rglob(f"*{ending}")) for ending in (".so", ".pyd"))


@cache
def _installed_in(folder: Path) -> set[str]:
    """The files and packages that an installer put in `folder`, as with `pip install --target`."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return {name for record in records for name in re.findall(r"(?m)^[^/,\n]+", record)}
