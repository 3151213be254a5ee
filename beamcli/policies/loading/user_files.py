"""Policies in users' own files: loading them, shipping them, and blaming the right line."""

import hashlib
import re
import sys
import tempfile
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from numba.core.errors import NumbaError

from beamcli.errors import BeamcliError, unknown
from beamcli.provenance import source_files

_loaded: dict[str, ModuleType] = {}
_loading = threading.RLock()


@dataclass(frozen=True)
class PolicyFile:
    """A file and the user's modules that it imports, as `sources` by relative path."""

    path: Path
    sources: dict[str, bytes]
    digest: str

    def policy_class(self, name: str) -> type:
        """The class `name`. On a machine without the file, it comes from `sources`."""
        with _loading:
            if self.digest not in _loaded:
                with tempfile.TemporaryDirectory() as folder:
                    for relative, source in self.sources.items():
                        (Path(folder) / relative).parent.mkdir(parents=True, exist_ok=True)
                        (Path(folder) / relative).write_bytes(source)
                    load_policy_file(Path(folder) / self.path.name)
        classes = {
            key: cls for key, cls in vars(_loaded[self.digest]).items() if hasattr(cls, "build")
        }
        if name not in classes:
            raise unknown(f"policy (a class with a `build` method) in {self.path}:", name, classes)
        return classes[name]


def load_policy_file(path: Path) -> PolicyFile:
    """Run the file as a module. It may import modules that lie beside it."""
    path = path.resolve()
    if not path.is_file():
        raise BeamcliError(f"The policy file {path} does not exist.")
    with _loading:
        source = path.read_bytes()
        module = ModuleType(f"user_policy_{hashlib.sha256(source).hexdigest()[:16]}")
        module.__file__ = str(path)
        imported_before = set(sys.modules)
        sys.modules[module.__name__] = module
        sys.path.insert(0, str(path.parent))
        try:
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            raise blame(error, path, source) or BeamcliError(f"{path}: {error}") from None
        finally:
            sys.path.remove(str(path.parent))

        own = {
            name: file
            for name, file in source_files([module.__name__]).items()
            if name.split(".")[0] != "beamcli"
        }
        sources = {
            _relative_path(name, file, path): file.read_bytes() for name, file in own.items()
        }
        digest = hashlib.sha256(repr(sorted(sources.values())).encode()).hexdigest()
        for name in own:
            _rename_tuples(sys.modules[name], digest)
        # Another policy may have a helper of the same name, or this one may be edited.
        for name in own.keys() - imported_before:
            del sys.modules[name]
        sys.modules[module.__name__] = _loaded.setdefault(digest, module)
        return PolicyFile(path, sources, digest)


def blame(error: Exception, path: Path, source: bytes) -> BeamcliError | None:
    """`error` as one message that names a line of the file, if it can be traced to one."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    # Numba nests an error per call; the innermost is the last.
    innermost = re.split(r"Failed in nopython mode pipeline.*", text)[-1]
    cause = innermost.strip().partition("\n")[0].removesuffix(" found for signature:")
    frames = traceback.extract_tb(error.__traceback__)
    lines = re.findall(rf'{re.escape(path.name)}"?(?:, line | \()(\d+)', text)
    lines += [frame.lineno for frame in frames[::-1] if Path(frame.filename).name == path.name]
    # For a name that does not exist, Numba gives no place.
    if missing := re.search(r"(?:name|attribute) '(\w+)'", cause):
        word = re.compile(rb"\b%b\b" % missing[1].encode())
        lines += [number for number, row in enumerate(source.splitlines(), 1) if word.search(row)]
    kind = "cannot be compiled" if isinstance(error, NumbaError) else type(error).__name__
    return BeamcliError(f"{path}, line {lines[0]}: {kind}: {cause}") if lines else None


def _relative_path(module_name: str, file: Path, policy_path: Path) -> str:
    if file == policy_path:
        return file.name
    return module_name.replace(".", "/") + ("/__init__.py" if file.stem == "__init__" else ".py")


def _rename_tuples(module: ModuleType, digest: str) -> None:
    """Numba tells named tuples apart by name and fields alone, and would run a namesake's code."""
    for value in vars(module).values():
        if hasattr(value, "_fields") and getattr(value, "__module__", "") == module.__name__:
            value.__name__ = f"{value.__qualname__}_{digest[:16]}"
