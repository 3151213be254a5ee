"""How plain functions and the methods of named tuples become one piece of machine code.

Kernels stay ordinary Python until an entry point that calls them is compiled by `compile_for`.
With NUMBA_DISABLE_JIT=1 the same code runs under the debugger.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import typeof_impl

from beamcli.kernels.extensions import compile_methods_with, optional_method_type
from beamcli.kernels.linking import DiskCache, callee
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import is_beamcli, is_library, source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# No blanket fast-math: unplayed arms rely on infinity.
_OPTIONS = {"nopython": True, "error_model": "numpy", "fastmath": False, "forceinline": True}
_checking: ContextVar[bool] = ContextVar("checking", default=False)


def kernel(function: Function) -> Function:
    """Let compiled code call `function`."""
    function.kernel_options = {}  # type: ignore[attr-defined]
    return function


def summing_kernel(function: Function) -> Function:
    """A kernel whose float sums may be reordered, which is what lets them vectorise."""
    function.kernel_options = {"fastmath": {"reassoc", "nsz"}}  # type: ignore[attr-defined]
    return function


def bulky_kernel(function: Function) -> Function:
    """A long kernel with several callers. It is compiled once, and not into each of them."""
    function.kernel_options = {"forceinline": False}  # type: ignore[attr-defined]
    return function


def compile_for(entry_point: Function, *arguments: Any, checked: bool = False) -> Function:
    """`entry_point`, cached on disk, for arguments of exactly the types of `arguments`.

    If `checked`, an index past the end of an array raises IndexError, however deep the call.
    """
    if numba.config.DISABLE_JIT:
        return entry_point
    return _program(entry_point, arguments, checked).compiled()


def needs_compiling(entry_point: Callable[..., Any], *arguments: Any, checked: bool) -> str | None:
    """The name of the machine code, if it is not on disk and another process could put it there."""
    if numba.config.DISABLE_JIT:
        return None
    program = _program(entry_point, arguments, checked)
    missing = program.disk and not program.dispatcher.overloads and not program.disk.holds_code()
    return program.name if missing else None


def named_tuple_classes(value: Any) -> Iterator[type]:
    """The class of every named tuple in `value`, however deeply nested."""
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            yield type(value)
        for member in value:
            yield from named_tuple_classes(member)


def _program(entry_point: Any, arguments: tuple[Any, ...], checked: bool) -> "_Program":
    signature = tuple(numba.typeof(argument) for argument in arguments)
    with global_compiler_lock:
        return _known(entry_point, signature, tuple(named_tuple_classes(arguments)), checked)


class _Program:
    """Numba checks a cache against one file only. So a program is named after a fingerprint of
    all the code and constants that it reaches: after any change it is not found, never stale."""

    def __init__(
        self, entry_point: Any, signature: tuple[Any, ...], classes: tuple[type, ...], checked: bool
    ) -> None:
        self._signature, self._checked = signature, checked
        made_of = entry_point, classes, str(signature), checked, source_digest("kernels")
        switches = numba.config.BOUNDSCHECK, int(numba.config.OPT)
        named = FunctionType(entry_point.__code__, entry_point.__globals__)
        digest = fingerprint((made_of, switches))
        self.name = named.__qualname__ = f"{entry_point.__name__}_{digest[:20]}"
        self.dispatcher = numba.jit(
            named, nogil=True, boundscheck=checked, no_cfunc_wrapper=True, **_OPTIONS
        )
        self.disk: DiskCache | None = None
        with suppress(RuntimeError):  # Numba found no folder that it may write to.
            self.disk = self.dispatcher._cache = DiskCache(named)
        self._code: Any = None

    def compiled(self) -> Any:
        with global_compiler_lock:
            if self._code is None:
                token, collecting = _checking.set(self._checked), gc.isenabled()
                gc.disable()  # Numba makes millions of objects, and nearly all of them stay.
                try:
                    self._code = self.dispatcher.compile(self._signature)
                finally:
                    _checking.reset(token)
                    if collecting:
                        gc.enable()
        return self._code


_known = cache(_Program)


@cache
def _callee(function: Any, checked: bool) -> Any:
    options = _OPTIONS | getattr(function, "kernel_options", {}) | {"boundscheck": checked}
    return callee(function, options, linked_only=is_beamcli(function.__code__.co_filename))


def _callee_type(function: Any) -> Any:
    return numba.types.Dispatcher(_callee(function, _checking.get()))


def _is_users(function: Any) -> bool:
    """A user's helpers need no mark, and are checked even if Numba's own decorators marked them."""
    file = function.__code__.co_filename
    return _checking.get() and not is_library(file) and not is_beamcli(file)


@typeof_impl.register(FunctionType)
def _type_of_function(function: Any, _context: Any) -> Any:
    if hasattr(function, "default_method"):
        return optional_method_type(function.default_method, _callee_type)
    is_kernel = hasattr(function, "kernel_options") or _is_users(function)
    return _callee_type(function) if is_kernel else None


@typeof_impl.register(CPUDispatcher)
def _type_of_jitted(jitted: Any, _context: Any) -> Any:
    return _callee_type(jitted.py_func) if _is_users(jitted.py_func) else jitted._numba_type_


compile_methods_with(_callee_type)
