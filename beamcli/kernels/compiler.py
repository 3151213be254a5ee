"""How plain functions and the methods of named tuples become one piece of machine code.

Kernels stay ordinary Python until an entry point that calls them is compiled by `compile_for`,
and Numba is imported only then. With NUMBA_DISABLE_JIT=1 the same code runs under the debugger.
With BEAMCLI_DEBUG=1 Numba's own pipeline compiles it, and every index is checked.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np

from beamcli.files import replacing
from beamcli.kernels.extensions import JIT
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = 32
_last_seen: dict[tuple[type, ...], str] = {}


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
    return _program(entry_point, arguments, checked).compiled() if JIT else entry_point


def needs_compiling(entry_point: Callable[..., Any], *arguments: Any, checked: bool) -> str | None:
    """The name of the machine code, if it is not on disk and another process could put it there."""
    if not JIT:
        return None
    program = _program(entry_point, arguments, checked)
    return program.name if program.path and not (program.code or program.path.exists()) else None


def is_compile_error(error: BaseException) -> bool:
    from numba import NumbaError

    return isinstance(error, NumbaError)


def can_compile(value: object) -> bool:
    """Whether a field of a named tuple may hold `value`."""
    import numba

    if not isinstance(value, int | float | complex | str | np.ndarray | np.generic | None):
        return False
    try:
        numba.typeof(value)
    except (ValueError, numba.NumbaError):
        return False
    return True


def global_generators() -> tuple[Any, ...]:
    """The states behind `np.random` and `random` in this thread's compiled code."""
    from beamcli.kernels import internals

    return internals.global_generators()


def named_tuple_classes(value: Any) -> Iterator[type]:
    """The class of every named tuple in `value`, however deeply nested."""
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            yield type(value)
        for member in value:
            yield from named_tuple_classes(member)


def _program(entry_point: Any, arguments: tuple[Any, ...], checked: bool) -> "_Program":
    import numba

    from beamcli.kernels import internals

    signature = tuple(numba.typeof(argument) for argument in arguments)
    classes = tuple(named_tuple_classes(arguments))
    # In a notebook, a class outlives a change in the constants that its methods read.
    users = tuple(cls for cls in classes if not cls.__module__.startswith("beamcli."))
    version = fingerprint(users)
    with internals.lock:
        if _last_seen.setdefault(users, version) != version:
            _last_seen[users] = version
            _known.cache_clear()
            internals.forget_callees()
        return _known(entry_point, signature, classes, checked)


class _Program:
    """Numba checks a cache against one file only. So a program is named after a fingerprint of
    all the code and constants that it reaches: after any change it is not found, never stale.

    Its file is only a shortcut, so whatever goes wrong with that, it is compiled instead.
    """

    def __init__(
        self, entry_point: Any, signature: tuple[Any, ...], classes: tuple[type, ...], checked: bool
    ) -> None:
        from beamcli.kernels import internals

        self._entry_point, self._signature, self._checked = entry_point, signature, checked
        made_of = entry_point, classes, str(signature), checked, source_digest("kernels")
        digest = fingerprint((made_of, internals.environment(), sys.implementation.cache_tag))
        self.name = f"{entry_point.__name__}_{digest[:20]}"
        folder = internals.cache_folder(entry_point)
        self.path = folder and folder / f"{self.name}.jit"
        self.code: Any = None

    def compiled(self) -> Any:
        from beamcli.kernels import internals

        with internals.lock:
            with suppress(Exception):
                if self.path and not self.code:
                    stored = self.path.read_bytes()
                    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                    if hashlib.sha256(code).digest() == checksum:
                        self.code = internals.loaded(code)
            if not self.code:
                self.code = internals.compiled(
                    self._entry_point, self._signature, self.name, self._checked
                )
                with suppress(Exception):
                    if self.path and (saved := internals.saved(self.code)):
                        with replacing(self.path) as temporary:
                            temporary.write_bytes(hashlib.sha256(saved).digest() + saved)
        return self.code.entry_point


_known = cache(_Program)
