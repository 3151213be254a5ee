"""A hash of a Python value in memory, with all the code and constants that it refers to.

It names compiled code in the JIT cache, and identifies a class that has no file. The hash is of the
loaded objects, so it sees a constant whether that came from an import, a file or the environment.
"""

import hashlib
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from beamcli.provenance.own_code import is_library

_ATOMS = (type(None), bool, int, float, complex, str, bytes, type(...))
# These modules hold tables of compiled code, which change as work goes on. They are left out here,
# and the compiler hashes their source files instead.
_MACHINERY = ("beamcli.kernels.compiler", "beamcli.kernels.extensions", "beamcli.kernels.internals")


def fingerprint(value: object) -> str:
    """Hash `value` and all that it refers to, except docstrings, annotations and line numbers.

    >>> fingerprint(lambda x: x + 1) == fingerprint(lambda x: x + 2)
    False
    """
    digest = hashlib.sha256()
    # Values are kept alive here, so that none takes over the id of another.
    seen: dict[int, tuple[int, object]] = {}
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) in _ATOMS:
            digest.update(repr(value).encode(errors="backslashreplace") + b",")
        elif isinstance(value, memoryview):
            digest.update(value)
        elif id(value) in seen and not isinstance(value, tuple):
            digest.update(b"@%d" % seen[id(value)][0])
        else:
            if not isinstance(value, tuple):
                seen[id(value)] = len(seen), value
            parts = list(_parts(value))
            waiting += [*reversed(parts), len(parts)]
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[object]:
    """The values that `value` consists of or refers to, which are hashed in its place."""
    if isinstance(value, FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type):
        yield from _class_parts(value)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts, value.co_exceptiontable)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, cached_property | property):
        yield value.func if isinstance(value, cached_property) else value.fget
    elif isinstance(value, classmethod):
        yield value.__func__
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif isinstance(value, tuple | list):
        yield from (type(value), *value)
    elif type(value) is dict:
        yield from value.items()
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        yield from (value.dtype.str, value.shape, value.ravel().view(np.uint8).data)
    elif hasattr(type(value), "detach") and hasattr(type(value), "tolist"):  # A tensor
        yield np.array(value.tolist())
    elif hasattr(type(value), "tolist"):  # Such as a NumPy record or a pandas Series
        yield from (type(value), value.tolist())
    elif callable(value) and "__wrapped__" in dir(value):
        yield value.__wrapped__
    else:
        yield from _pickled_parts(value)


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield from (function.__qualname__, getattr(function, "__wrapped__", None))
    if _is_opaque(function.__globals__) and not hasattr(function, "kernel_options"):
        return
    code, names = function.__code__, dict.fromkeys(_names(function.__code__))
    yield from (code.co_code, code.co_names, code.co_exceptiontable)
    yield tuple(None if value is function.__doc__ else value for value in code.co_consts)
    yield from (function.__defaults__, function.__kwdefaults__, dict(vars(function)))
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    values, searched = [*cells, *used], set()
    for value in values:
        yield value
        if isinstance(value, ModuleType) and value not in searched:
            searched.add(value)
            members = (vars(value)[name] for name in names if name in vars(value))
            values += filter(_is_compiled_in, members) if _is_opaque(vars(value)) else members


def _class_parts(cls: type) -> Iterator[object]:
    yield cls.__qualname__
    module = sys.modules.get(cls.__module__)
    if module and _is_opaque(vars(module)) and not hasattr(cls, "_fields"):
        return
    yield cls.__bases__
    if issubclass(cls, Enum):  # Its other attributes remember which flags have been combined.
        yield [(name, member.value) for name, member in cls.__members__.items()]
        return
    for name, member in sorted(vars(cls).items()):
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
            yield name, member


def _pickled_parts(value: Any) -> Iterator[object]:
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # A lock or an open file cannot be pickled, so only its type counts.
        yield type(value)
        return
    for part in [recipe] if isinstance(recipe, str) else recipe:
        yield list(part) if isinstance(part, Iterator) else part


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _names(value)


def _is_opaque(namespace: dict[str, Any]) -> bool:
    """Whether only the names of a module's functions and classes are hashed, as for a library."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    return name in _MACHINERY or name in sys.builtin_module_names or is_library(file or "")


def _is_compiled_in(value: object) -> bool:
    """Whether Numba would copy this attribute of a library's module into the machine code."""
    constant = isinstance(value, int | float | complex | tuple | np.ndarray | np.generic)
    return constant or hasattr(value, "kernel_options") or hasattr(value, "py_func")
