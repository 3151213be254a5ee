"""A user's policy, score or impairment: an object in a file, or one from a notebook or a script."""

import copy
import inspect
import pickle
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from beamcli.errors import BeamcliError, unknown
from beamcli.files import digest_of, names_a_file
from beamcli.kernels.copying import packed
from beamcli.policies.loading.explanations import explain_error
from beamcli.policies.loading.user_modules import UserModules, loaded_users_modules
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import is_users

PICKLED_CLASS = "class.pickle"

_packing = threading.Lock()


class Kind(NamedTuple):
    """A kind of custom code: policy, score or impairment. `accepts` tests whether an object is one.

    `noun` and `description` name the kind in error messages.
    """

    noun: str
    description: str
    accepts: Callable[[Any], bool]


class UserCode:
    """A class or function that was passed as an object.

    value: the class or function.
    path: the file or the notebook's cell in which it is written.
    digest: a hash of the code. It does not cover any files that the code reads.
    """

    def __init__(self, value: Any) -> None:
        self.value, self.digest = value, fingerprint(value)
        parts = [value, *(getattr(value, name, int) for name in ("build", "choose", "apply"))]
        functions = filter(inspect.isfunction, map(inspect.unwrap, parts))
        files = [function.__code__.co_filename for function in functions]
        self.path = Path(next(filter(is_users, files), getattr(value, "__name__", "")))

    def anew(self) -> "UserCode":
        """Return the code for a new build. A file is executed again, so builds share no globals."""
        return self

    def sources(self) -> dict[str, bytes]:
        """The files that are saved with a run, by their relative paths."""
        saved = {}
        with suppress(OSError, TypeError):  # Python keeps no text of a class typed at its prompt.
            saved["class.py"] = inspect.getsource(self.value).encode()
        with suppress(Exception):
            saved[PICKLED_CLASS] = packed_by_value(self.value)
        return saved

    @contextmanager
    def calling(self) -> Iterator[None]:
        """The context for calling the code. An error becomes one message that names its line."""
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


class UserFile(UserCode):
    """The object called `name` in a Python file. Its digest covers the file and its helpers."""

    def __init__(self, path: Path, name: str, kind: Kind) -> None:
        if not names_a_file(str(path)):
            raise BeamcliError(f"The {kind.noun} file {path} does not exist.")
        self.path, self._name, self._kind = path, name, kind
        self._modules = UserModules(path)
        self.digest = digest_of(
            {file: sha256(text).hexdigest() for file, text in self.sources().items()}
        )
        self.value = self._load()

    def _load(self) -> Any:
        with self.calling():
            members = vars(self._modules.execute_file())
        found = {name: value for name, value in members.items() if self._kind.accepts(value)}
        if self._name not in found:
            sought = f"{self._kind.noun} ({self._kind.description}) in {self.path}:"
            raise unknown(sought, self._name, found)
        return found[self._name]

    def anew(self) -> UserCode:
        twin = copy.copy(self)
        twin.value = twin._load()
        return twin

    def sources(self) -> dict[str, bytes]:
        saved = {self.path.name: self._modules.sources[self.path.stem].text}
        for name, source in self._modules.sources.items():
            if name != self.path.stem:
                ending = "/__init__.py" if source.is_package else ".py"
                saved[name.replace(".", "/") + ending] = source.text
        return saved

    @contextmanager
    def calling(self) -> Iterator[None]:
        with self._modules.importable(), super().calling():
            yield


def packed_by_value(value: object) -> bytes:
    """Pickle `value` together with the user's code in it, which another process may not find."""
    with _packing, ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in loaded_users_modules().items():
            if name not in registered and name == module.__name__:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return packed(value)


@contextmanager
def uncompiled(policy_class: type) -> Iterator[None]:
    """Within this context the user's own Numba functions run as Python, which checks indices."""
    from numba.extending import is_jitted

    methods = filter(inspect.isfunction, vars(policy_class).values())
    modules = loaded_users_modules().values()
    with ExitStack() as stack:
        for space in [*map(vars, modules), *(method.__globals__ for method in methods)]:
            for name, value in list(space.items()):
                if is_jitted(value):
                    space[name] = value.py_func
                    stack.callback(space.__setitem__, name, value)
        yield


def unpickled_class(folder: Path) -> Any:
    try:
        return pickle.loads((folder / PICKLED_CLASS).read_bytes())
    except Exception as error:
        raise BeamcliError(f"The code saved in {folder} cannot be loaded: {error}.") from error
