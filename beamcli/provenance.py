"""Digests of source code, which key both the compiled-code cache and the stored runs."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_LIBRARY_FOLDERS = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


def source_files(module_names: Iterable[str]) -> dict[str, Path]:
    """The given loaded modules and all that they import, installed libraries apart."""
    files: dict[str, Path] = {}
    waiting = list(module_names)
    while waiting:
        name = waiting.pop()
        if name not in files and (file := _own_file(name)):
            files[name] = file
            waiting.extend(_read(name, file)[1])
    return files


def source_digest(module_names: Iterable[str]) -> str:
    """A hash of `source_files` that does not depend on where they are installed."""
    digests = sorted(_read(name, file)[0] for name, file in source_files(module_names).items())
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _own_file(module_name: str) -> Path | None:
    file = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    installed = "site-packages" in file.parts or not _LIBRARY_FOLDERS.isdisjoint(file.parents)
    own = module_name.startswith("beamcli") or not installed
    return file if own and file.suffix == ".py" else None


@cache
def _read(module_name: str, file: Path) -> tuple[str, list[str]]:
    """A module's hash and top-level imports. Read once, since loaded code does not change."""
    source = file.read_bytes().replace(b"\r\n", b"\n")
    imports: list[str] = []
    for node in ast.parse(source, module_name).body:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            imports += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(source).hexdigest(), imports
