"""A user's policy file, loaded afresh and watched.

One rule keeps old code and old files from giving numbers: every load imports the user's own
modules anew from their source, and every file that their code opens is noted.
"""

import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from numba.extending import is_jitted

from beamcli.errors import BeamcliError, unknown
from beamcli.kernels.copying import packed
from beamcli.policies.loading.explanations import explain_error
from beamcli.provenance.own_code import is_beamcli, is_library

MODULE_NAME = "beamcli_user_policy"

_NOT_DATA = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
_one_at_a_time = threading.RLock()
_watching = threading.local()


class UserCode:
    """One load of a file. `opened` holds each file that it has read, its modules among them."""

    def __init__(self, path: Path) -> None:
        self.path, self.opened = path, set[str]()
        self._folder = str(path.parent)
        self._modules: dict[str, ModuleType] = {}
        if not path.is_file():
            raise BeamcliError(f"The policy file {path} does not exist.")
        module = self._modules[MODULE_NAME] = ModuleType(MODULE_NAME)
        module.__file__ = str(path)
        invalidate_caches()
        with self.running():
            exec(compile(path.read_bytes(), path, "exec"), vars(module))

    def policy_class(self, name: str) -> type:
        classes = {
            key: cls
            for key, cls in vars(self._modules[MODULE_NAME]).items()
            if isinstance(cls, type) and (hasattr(cls, "build") or hasattr(cls, "choose"))
        }
        if name not in classes:
            raise unknown(f"policy (a class with a `choose` method) in {self.path}:", name, classes)
        return classes[name]

    @contextmanager
    def running(self, watched: bool = True) -> Iterator[None]:
        """As `calling`, and meanwhile `import` finds this load's modules and no older ones."""
        with _one_at_a_time:
            others, was_watching = _take_own_modules(), getattr(_watching, "opened", None)
            sys.modules.update(self._modules)
            _watching.opened = self.opened if watched else set()
            try:
                with self.calling():
                    yield
            finally:
                _watching.opened = was_watching
                self._modules = _take_own_modules()
                sys.modules.update(others)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Meanwhile `import` looks beside the file, and a failure is traced to its line."""
        sys.path.insert(0, self._folder)
        try:
            yield
        except (BeamcliError, InterruptedError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise explain_error(error, self.path) from error
        finally:
            with suppress(ValueError):
                sys.path.remove(self._folder)

    def uncompile(self) -> None:
        """Turn the user's own Numba functions back into Python, which checks its indices."""
        for namespace in map(vars, self._modules.values()):
            for name, value in namespace.items():
                namespace[name] = value.py_func if is_jitted(value) else value

    def sources(self) -> dict[str, bytes]:
        """The file and the user's modules that it imported, by the path that imports them."""
        files = {self.path.name: self.path}
        for name, module in self._modules.items():
            if name != MODULE_NAME and (file := vars(module).get("__file__")):
                ending = "/__init__.py" if hasattr(module, "__path__") else ".py"
                files[name.replace(".", "/") + ending] = Path(file)
        return {relative: file.read_bytes() for relative, file in files.items()}

    def opened_digests(self) -> dict[str, str]:
        return {file: digest for file in sorted(self.opened) if (digest := file_digest(file))}

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "sources": getattr(self, "_shipped", None) or self.sources()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The policy itself travels by value. Its sources serve the imports that it makes later."""
        self.path, self.opened, self._modules = state["path"], set(), {}
        self._shipped, self._folder = state["sources"], str(self.path.parent)
        if not self.path.is_file():
            self._scratch = tempfile.TemporaryDirectory()
            self._folder = self._scratch.name
            for relative, source in self._shipped.items():
                Path(self._folder, relative).parent.mkdir(parents=True, exist_ok=True)
                Path(self._folder, relative).write_bytes(source)


def packed_by_value(value: object) -> bytes:
    """`value` for another process, with users' code as it is here rather than by name."""
    with _one_at_a_time:
        others = _take_own_modules()
        try:
            return packed(value)
        finally:
            sys.modules.update(others)


def file_digest(file: str) -> str | None:
    with suppress(OSError), Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
    return None


@cache
def _is_own(file: str) -> bool:
    return os.path.isabs(file) and not is_library(file) and not is_beamcli(file)  # noqa: PTH117


def _take_own_modules() -> dict[str, ModuleType]:
    """Remove the modules that are neither installed nor ours from `sys.modules`."""
    own = []
    for name, module in list(sys.modules.items()):
        namespace = vars(module) if type(module) is ModuleType else {}
        file = namespace.get("__file__")
        # A package without an __init__.py has only folders.
        places = [file] if file else list(namespace.get("__path__", ()))
        is_source = not file or file.endswith(".py")
        if places and is_source and all(map(_is_own, places)) and name != "__main__":
            own.append(name)
    return {name: sys.modules.pop(name) for name in own}


def _note_opened(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (opened := getattr(_watching, "opened", None)) is not None:
        name, _, flags = arguments
        if not isinstance(name, int) and not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            file = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
            if _is_own(file) and not file.startswith(_NOT_DATA) and os.path.isfile(file):  # noqa: PTH113
                opened.add(file)


def _path_stats(loader: SourceFileLoader, path: str) -> Any:
    """Python trusts a .pyc file if the source has the same size and second. This prevents it."""
    if getattr(_watching, "opened", None) is not None and _is_own(path):
        raise OSError
    return _usual_path_stats(loader, path)


_usual_path_stats = SourceFileLoader.path_stats
SourceFileLoader.path_stats = _path_stats  # type: ignore[method-assign, assignment]
sys.addaudithook(_note_opened)
