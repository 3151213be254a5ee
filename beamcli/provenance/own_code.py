"""Digests of beamcli's own source, and which other files belong to installed libraries."""

import ast
import hashlib
import sysconfig
import time
from functools import cache
from pathlib import Path

from beamcli import IMPORTED_AT_NS
from beamcli.errors import BeamcliError

PACKAGE = Path(__file__).parents[1]

# All that stands between a cache and a stored number, but for the policy itself.
_SIMULATOR = (
    *("kernels", "radio", "dataset", "simulator", "experiments", "settings"),
    *("results/store.py", "policies/contract.py", "policies/wrappers.py", "policies/loading"),
)
_LIBRARY_FOLDERS = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


def simulator_digest() -> str:
    """Runs may share a ranking only if they agree in this."""
    return source_digest(*_SIMULATOR)


@cache
def source_digest(*parts: str) -> str:
    """A hash of these folders and files of the package, without comments and help texts."""
    digest = hashlib.sha256()
    for path in (PACKAGE / part for part in parts):
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            digest.update(repr(_meaning(ast.parse(file.read_bytes()))).encode())
    return digest.hexdigest()


@cache
def package_digest() -> str:
    """A hash of all our text. Each worker takes it on starting, so it does no parsing."""
    texts = (file.read_text(encoding="utf-8") for file in sorted(PACKAGE.rglob("*.py")))
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def module_digest(name: str) -> str:
    """Of the folder that holds that module of ours, or of the file if it stands alone."""
    path = Path(*name.split(".")[1:])
    folder = path if (PACKAGE / path).is_dir() else path.parent
    return source_digest(str(folder if folder.name else path.with_suffix(".py")))


def _meaning(node: object) -> object:
    """A syntax tree as nested lists, less its docstrings and annotations."""
    if isinstance(node, list):
        return [_meaning(member) for member in node if not _is_text(member)]
    if not isinstance(node, ast.AST):
        return node
    fields = [name for name in node._fields if name not in ("annotation", "returns")]
    return [type(node).__name__, *(_meaning(getattr(node, name)) for name in fields)]


def _is_text(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@cache
def is_library(file: str) -> bool:
    """Whether a file belongs to Python or to an installed package other than beamcli."""
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return (installed or not _LIBRARY_FOLDERS.isdisjoint(path.parents)) and not is_beamcli(file)


def is_beamcli(file: str) -> bool:
    return Path(file).is_relative_to(PACKAGE)


def check_not_edited() -> None:
    """Refuse to work if the code in memory may not be the code that the digests read."""
    for file in PACKAGE.rglob("*.py"):
        if IMPORTED_AT_NS < file.stat().st_mtime_ns <= time.time_ns():
            raise BeamcliError(f"{file} has changed since beamcli was imported: restart Python.")
