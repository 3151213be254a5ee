"""Imports a user's file and its helper modules, isolated from the rest of the program.

Python imports a module once, and holds one module of each name. A user who edits a helper and runs
again from a notebook would get the old helper, and two folders could not each have a `utils.py`.
So each file gets its own copies of its helpers, which are in `sys.modules` only while it is called.
"""

import ast
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from beamcli.provenance.own_code import imported_names, is_users, module_files

_lock = threading.RLock()
# One entry for each call into a user's file that is in progress, on any thread.
_calls: list["UserModules"] = []
# What `sys.modules` held under each helper's name before the first of those calls, if anything.
_displaced: dict[str, ModuleType | None] = {}


class Source(NamedTuple):
    """A module's file and its bytes. The bytes are read once, so one command runs one version."""

    file: Path
    text: bytes

    @property
    def is_package(self) -> bool:
        return self.file.name == "__init__.py"


class UserModules:
    """A user's file and its helpers. To Python's import system, this is a finder and a loader.

    Modules are compiled from `sources`, and never from a .pyc file. Python would reuse a stale .pyc
    file if an edit came within the same second and left the source's size unchanged.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._modules = path, dict[str, ModuleType]()
        self.sources = _imported_sources(path)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the sources without the modules, so that a worker can import without the files."""
        return vars(self) | {"_modules": {}}

    def execute_file(self) -> ModuleType:
        """Execute the user's file again, and register the module where pickle and Numba look."""
        module = module_from_spec(self._spec(self._path.stem))
        if _may_displace(module.__name__):
            sys.modules[module.__name__] = module
        self.exec_module(module)
        return module

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Within this context, `import` finds these modules, and looks beside the file first."""
        with _lock:
            _calls.append(self)
            sys.path.insert(0, str(self._path.parent))
            sys.meta_path.insert(0, self)
            for name in filter(_may_displace, list(self.sources)):
                held = sys.modules.get(name)
                in_use = name in _displaced and _file_of(held) == str(self.sources[name].file)
                if not in_use:
                    _displaced.setdefault(name, held)
                    _put(name, self._modules.get(name))
        try:
            yield
        finally:
            with _lock:
                _calls.remove(self)
                sys.meta_path.remove(self)
                with suppress(ValueError):  # The user's code may have changed the path.
                    sys.path.remove(str(self._path.parent))
                while _displaced and not _calls:
                    _put(*_displaced.popitem())

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name in sys.builtin_module_names:
            return None
        if name not in self.sources:
            # No import statement names the module of a pickled class, for example.
            found = PathFinder.find_spec(name, path)
            origin = (found and found.origin) or ""
            if not (origin.endswith(".py") and is_users(origin)):
                return None
            self.sources[name] = Source(Path(origin), Path(origin).read_bytes())
        _displaced.setdefault(name, None)
        return self._spec(name)

    def create_module(self, spec: ModuleSpec) -> None:
        """Return None, which tells Python to create an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        file, text = self.sources[module.__name__]
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))
        self._modules[module.__name__] = module

    def _spec(self, name: str) -> Any:
        source = self.sources[name]
        folders = [str(source.file.parent)] if source.is_package else None
        loader: Any = self
        return spec_from_file_location(
            name, source.file, loader=loader, submodule_search_locations=folders
        )


def loaded_users_modules() -> dict[str, ModuleType]:
    """The modules in `sys.modules` that are the user's own, except the main script."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if not name.endswith("main__")
        and (file := _file_of(module)).endswith(".py")
        and is_users(file)
    }


def _imported_sources(path: Path) -> dict[str, Source]:
    """A file and every module of the user's that its import statements reach, by module name."""
    PathFinder.invalidate_caches()
    sources = {path.stem: Source(path, path.read_bytes())}
    waiting = [path.stem]
    for name in waiting:  # The list grows as imports are found.
        package = name if sources[name].is_package else name.rpartition(".")[0]
        with suppress(SyntaxError, ValueError):  # Python reports these if it imports the module.
            for imported in imported_names(ast.parse(sources[name].text), package):
                for found, file in _users_files(imported, path.parent).items():
                    if found not in sources:
                        sources[found] = Source(file, file.read_bytes() if file.is_file() else b"")
                        waiting.append(found)
    return sources


def _users_files(name: str, first_folder: Path) -> dict[str, Path]:
    """The user's files that `import name` would run, by module name.

    A package that lacks an __init__.py is given an empty one, so that a worker can import it.
    """
    top_level = name.partition(".")[0]
    spec = top_level and PathFinder.find_spec(top_level, [str(first_folder), *sys.path])
    if not spec:
        return {}
    files: dict[str, Path] = {}
    for place in spec.submodule_search_locations or [spec.origin or ""]:
        folder = Path(place).absolute().parent
        for file in module_files(name, folder):
            if is_users(str(file)):
                relative = file.relative_to(folder)
                for package in relative.parents[:-1]:
                    files[".".join(package.parts)] = folder / package / "__init__.py"
                if file.name != "__init__.py":
                    files[".".join(relative.with_suffix("").parts)] = file
    return files


def _file_of(module: object) -> str:
    # Not getattr, which would make a lazy module of some library import itself.
    return (type(module) is ModuleType and vars(module).get("__file__")) or ""


def _may_displace(name: str) -> bool:
    """Whether a user's module may take this name in `sys.modules`. A library's is never taken."""
    if name not in sys.modules or name in _displaced:
        return True
    module = sys.modules[name]
    is_bare_folder = not _file_of(module) and hasattr(module, "__path__")
    return is_bare_folder or (bool(_file_of(module)) and is_users(_file_of(module)))


def _put(name: str, module: ModuleType | None) -> None:
    """Set `sys.modules[name]`, or remove that entry if `module` is None."""
    if module is None:
        sys.modules.pop(name, None)
    else:
        sys.modules[name] = module
