"""How plain functions and the methods of named tuples become one piece of machine code.

Kernels stay ordinary Python until an entry point that calls them is compiled by `compile_for`.
With NUMBA_DISABLE_JIT=1 the same code runs under the debugger.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from functools import cache
from inspect import isfunction
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from beamcli.kernels.extensions import bind_method
from beamcli.provenance import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# No blanket fast-math: unplayed arms rely on infinity.
_OPTIONS = {
    "forceinline": True,
    "error_model": "numpy",
    "fastmath": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_compiling = threading.Lock()


def kernel(function: Function) -> Function:
    """Let compiled code call `function`."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def summing_kernel(function: Function) -> Function:
    """A kernel whose float sums may be reordered, which is what lets them vectorise."""
    options = _OPTIONS | {"fastmath": {"reassoc", "nsz"}}
    return cast(Function, register_jitable(**options)(function))


def compile_for(entry_point: Function, *arguments: Any) -> Function:
    """`entry_point`, cached on disk, for arguments of exactly the types of `arguments`.

    Numba checks a cache against one file only. So the cache is named after a digest of every
    module involved: after an edit to any of them it is not found, rather than stale.
    """
    if numba.config.DISABLE_JIT:
        return entry_point
    with _compiling:
        signature = tuple(numba.typeof(argument) for argument in arguments)
        return _compile(entry_point, signature, tuple(named_tuple_classes(arguments)))


def named_tuple_classes(value: Any) -> Iterator[type]:
    """The class of every named tuple in `value`, however deeply nested."""
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            yield type(value)
        for member in value:
            yield from named_tuple_classes(member)


@cache
def _compile(entry_point: Any, signature: tuple[Any, ...], classes: tuple[type, ...]) -> Any:
    for cls in classes:
        _expose_methods(cls)
    code = source_digest(owner.__module__ for owner in (entry_point, *classes))
    digest = hashlib.sha256(f"{code}{signature}".encode()).hexdigest()[:20]
    named = FunctionType(entry_point.__code__, entry_point.__globals__)
    named.__qualname__ = f"{entry_point.__name__}_{digest}"
    try:
        compiled = numba.njit(named, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # Numba found no folder that it may write to.
        compiled = numba.njit(named, nogil=True, error_model="numpy")
    return compiled.compile(signature)


@cache
def _expose_methods(cls: type) -> None:
    for name, member in vars(cls).items():
        if isfunction(member) and member.__module__ == cls.__module__:
            bind_method(cls, name, kernel(member))
