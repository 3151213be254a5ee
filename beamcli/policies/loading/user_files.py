"""A user's own code: a policy file, or a class from a notebook or a script.

A file is run anew for each build. Its helpers are imported as Python imports anything, once per
process, which is why `experiments.config.with_fresh_imports` gives a study a new process.
"""

import ast
import inspect
import pickle
import re
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import source_from_cache
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakSet

import cloudpickle

from beamcli.errors import BeamcliError, unknown
from beamcli.kernels.copying import packed
from beamcli.policies.loading.explanations import explain_error, is_users
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import imported_names, is_library, module_files, users_digest

PICKLED_CLASS = "class.pickle"

_policy_modules = WeakSet[ModuleType]()
_packing = threading.Lock()


class UserCode:
    """A class that was given as an object. `path` is its file, or its cell in a notebook."""

    def __init__(self, policy_class: type) -> None:
        self.policy_class = policy_class
        members = (inspect.unwrap(getattr(policy_class, name, int)) for name in ("build", "choose"))
        files = [each.__code__.co_filename for each in members if inspect.isfunction(each)]
        self.path = Path(next(filter(is_users, files), policy_class.__name__))
        self._digest = fingerprint(policy_class)

    @property
    def digest(self) -> str:
        """Tells versions of the code apart. It cannot see all that the policy depends on."""
        return self._digest

    def anew(self) -> "UserCode":
        """The code for one more build."""
        return self

    def sources(self) -> dict[str, bytes]:
        """What is saved with a run, by its path under source/."""
        saved = {}
        with suppress(OSError, TypeError):  # Python keeps no text of a class typed at its prompt.
            saved["class.py"] = inspect.getsource(self.policy_class).encode()
        with suppress(Exception):
            saved[PICKLED_CLASS] = packed_by_value(self.policy_class)
        return saved

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Meanwhile a failure becomes one message, with the line of the user's that caused it."""
        try:
            yield
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            inside = any(is_users(frame.filename) for frame in frames)
            if isinstance(error, BeamcliError | InterruptedError) and not inside:
                raise
            raise explain_error(error, self.path) from error

    def forget_helpers(self) -> None:
        """For a worker, which outlives a command: let a late import find today's files."""


class UserFile(UserCode):
    """One execution of a file. Every build of one command executes the same text."""

    def __init__(self, path: Path, name: str, text: bytes | None = None) -> None:
        if not path.is_file():
            raise BeamcliError(f"The policy file {path} does not exist.")
        self.path, self._name, self._folder = path, name, path.parent
        self._text = path.read_bytes() if text is None else text
        self._shipped: dict[str, bytes] | None = None
        _drop_old_bytecode(path.parent)
        invalidate_caches()
        with self.calling():
            self._imported = imported_sources(path, self._text)
            self._check_helpers()
            classes = {
                key: value
                for key, value in vars(self._execute()).items()
                if isinstance(value, type) and (hasattr(value, "build") or hasattr(value, "choose"))
            }
        if name not in classes:
            raise unknown(f"policy (a class with a `choose` method) in {path}:", name, classes)
        self.policy_class = classes[name]

    def _execute(self) -> ModuleType:
        """Under the name that `import` would give it, which pickles and Numba's caches record."""
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        if module.__name__ not in sys.modules or sys.modules[module.__name__] in _policy_modules:
            sys.modules[module.__name__] = module
        _policy_modules.add(module)
        exec(compile(self._text, self.path, "exec", dont_inherit=True), vars(module))
        return module

    def _check_helpers(self) -> None:
        for name, module in _users_modules().items():
            beside, held = self._folder / f"{name}.py", Path(module.__file__ or "")
            if hasattr(module, "__path__"):
                beside = self._folder / name / "__init__.py"
            wanted = beside.relative_to(self._folder).as_posix() in self._imported
            if (
                wanted
                and beside != self.path
                and beside.is_file()
                and beside.resolve() != held.resolve()
            ):
                raise BeamcliError(
                    f"{self.path} imports {beside}, but Python has already imported {held} as "
                    f"{name}. Rename one of them, or restart Python."
                )

    @property
    def digest(self) -> str:
        return users_digest(self._imported.values())

    def anew(self) -> UserCode:
        return UserFile(self.path, self._name, self._text)

    def sources(self) -> dict[str, bytes]:
        """With the modules beside it that no import statement names, as a pickle's classes."""
        files = [
            Path(module.__file__ or "")
            for module in _users_modules().values()
            if module not in _policy_modules
        ]
        beside = [file for file in files if file.is_relative_to(self._folder) and file.is_file()]
        loaded = {file.relative_to(self._folder).as_posix(): file.read_bytes() for file in beside}
        return self._shipped or loaded | self._imported

    @contextmanager
    def calling(self) -> Iterator[None]:
        """And `import` looks beside the file first, as it does for a script."""
        sys.path.insert(0, str(self._folder))
        try:
            with super().calling():
                yield
        finally:
            with suppress(ValueError):
                sys.path.remove(str(self._folder))

    def forget_helpers(self) -> None:
        for name, module in _users_modules().items():
            is_beside = Path(module.__file__ or "").is_relative_to(self._folder)
            if is_beside or module_files(name, self._folder):
                del sys.modules[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shipped": self.sources(), "_scratch": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The policy itself travels by value. Its sources serve the imports that it makes later."""
        vars(self).update(state)
        if not self.path.is_file():
            self._scratch = tempfile.TemporaryDirectory()
            self._folder = Path(self._scratch.name)
            for relative, source in self.sources().items():
                (self._folder / relative).parent.mkdir(parents=True, exist_ok=True)
                (self._folder / relative).write_bytes(source)


def imported_sources(path: Path, text: bytes) -> dict[str, bytes]:
    """A file and the user's modules that its import statements reach, by their relative paths."""
    sources = {path.name: text}
    for relative in (waiting := [path.name]):
        package = ".".join(Path(relative).parent.parts)
        for name in imported_names(ast.parse(sources[relative], path.parent / relative), package):
            for folder in _folder_of(name.partition(".")[0], path.parent):
                for file in module_files(name, folder):
                    found = file.relative_to(folder).as_posix()
                    if found not in sources and is_users(str(file)):
                        with suppress(SyntaxError):  # Python says so, if it ever imports the file.
                            ast.parse(source := file.read_bytes())
                            sources[found] = source
                            waiting.append(found)
    return sources


def _folder_of(top_level: str, first: Path) -> list[Path]:
    """Where `import` finds that name, if anywhere."""
    spec = PathFinder.find_spec(top_level, [str(first), *sys.path]) if top_level else None
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return [Path(place).absolute().parent for place in places or ()]


def packed_by_value(value: object) -> bytes:
    """`value` for another process, with users' code as it is here rather than by name."""
    with _packing, ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in _users_modules().items():
            if name not in registered and name == module.__name__:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return packed(value)


@contextmanager
def uncompiled(policy_class: type) -> Iterator[None]:
    """Meanwhile the user's own Numba functions are Python, which checks its indices."""
    from numba.extending import is_jitted

    methods = filter(inspect.isfunction, vars(policy_class).values())
    spaces = [*map(vars, _users_modules().values()), *(method.__globals__ for method in methods)]
    with ExitStack() as stack:
        for space in spaces:
            for name, value in list(space.items()):
                if is_jitted(value):
                    space[name] = value.py_func
                    stack.callback(space.__setitem__, name, value)
        yield


def unpickled_class(folder: Path) -> type:
    """The class that `UserCode.sources` saved there."""
    try:
        return pickle.loads((folder / PICKLED_CLASS).read_bytes())
    except Exception as error:
        raise BeamcliError(f"The class saved in {folder} cannot be loaded: {error}.") from error


def _users_modules() -> dict[str, ModuleType]:
    files = {
        name: (module, vars(module).get("__file__") or "")
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not re.fullmatch(r"__\w*main__", name)
    }
    return {
        name: module
        for name, (module, file) in files.items()
        if file.endswith(".py") and is_users(file)
    }


def _drop_old_bytecode(folder: Path) -> None:
    """Python trusts a .pyc file if its source has the size and the second that it had then."""
    for compiled in (*folder.glob("__pycache__/*.pyc"), *folder.glob("*/__pycache__/*.pyc")):
        with suppress(OSError, ValueError):
            source = Path(source_from_cache(str(compiled)))
            if source.stat().st_ctime > compiled.stat().st_ctime and not is_library(str(source)):
                compiled.unlink()
