"""How plain functions and the methods of named tuples become one piece of machine code.

A *kernel* is a function that compiled code may call, and an *entry point* is a compiled function
that Python calls. Kernels stay ordinary Python until `compile_for` compiles an entry point that
calls them, and Numba is imported only then. Three environment variables change that:

- NUMBA_DISABLE_JIT=1 runs the same code in Python, where a debugger can follow it.
- BEAMCLI_ACCELERATOR=0 compiles with Numba's own pipeline instead of the package `accelerator`.
- BEAMCLI_DEBUG=1 does the same, and also checks every index.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar, cast

import numpy as np

from beamcli.files import replacing
from beamcli.kernels.extensions import JIT, Checked
from beamcli.provenance.fingerprint import fingerprint
from beamcli.provenance.own_code import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = 32
# The fingerprint that each combination of a user's classes had when it was last compiled.
_last_seen: dict[tuple[type, ...], str] = {}


def kernel(function: Function) -> Function:
    """Mark `function` as one that compiled code may call. Python can still call it.

    Example:

        @kernel
        def to_db(power_mw): return 10 * np.log10(power_mw)
    """
    function.kernel_options = {}  # type: ignore[attr-defined]
    return function


def summing_kernel(function: Function) -> Function:
    """Mark a kernel in which `total += term` may add in any order, so that it can be vectorised."""
    function.sums_in_any_order = True  # type: ignore[attr-defined]
    return kernel(function)


def bulky_kernel(function: Function) -> Function:
    """Mark a long kernel with several callers, so that it is not inlined into each of them."""
    function.kernel_options = {"forceinline": False}  # type: ignore[attr-defined]
    return function


def compile_for(entry_point: Function, *arguments: Any, checked: Checked = False) -> Function:
    """Compile `entry_point`, or load it from the disk, and return a function that calls it.

    That function must be given arguments of exactly the types of `arguments`, and may return only
    numbers. If `checked`, an index past the end of an array raises IndexError in any kernel. If it
    is "users", that holds only in the user's own functions, and beamcli's keep their speed.

    Example: `compile_for(total, values)(values)`.
    """
    return cast(Function, compile_bound(entry_point, (), *arguments, checked=checked))


def compile_bound(
    entry_point: Callable[..., Any],
    bound: tuple[Any, ...],
    *arguments: Any,
    checked: Checked = False,
) -> Callable[..., Any]:
    """As `compile_for`, but with the first arguments fixed to `bound`, as `partial` fixes them.

    Passing an array from Python takes about 0.1 microseconds, and a policy may hold 150. The bound
    arguments are passed only once, so a later call costs the same however large they are.

    Example: `compile_bound(add_scaled, (target,), 2.0, source)(2.0, source)`.
    """
    if not JIT:
        # Random streams overflow on purpose, which NumPy warns of when they run uncompiled.
        return partial(np.errstate(over="ignore")(entry_point), *bound)
    machine_code = _program(entry_point, bound, arguments, checked).compiled()
    pinned = tuple([value, None] for value in bound)
    return lambda *arguments: machine_code(pinned + arguments)


def needs_compiling(
    entry_point: Callable[..., Any], *arguments: Any, checked: Checked
) -> str | None:
    """Return the program's name if it is worth compiling in another process, or else None.

    That is so if the code is neither in memory nor on the disk, and the JIT cache is writable.
    """
    if not JIT:
        return None
    program = _program(entry_point, (), arguments, checked)
    if program.code or not program.path or program.path.exists():
        return None
    return program.name


def is_compile_error(error: BaseException) -> bool:
    from numba import NumbaError

    return isinstance(error, NumbaError)


def can_compile(value: object) -> bool:
    """Whether compiled code can use `value` as a field of a named tuple."""
    import numba

    if not isinstance(value, int | float | complex | str | np.ndarray | np.generic | None):
        return False
    try:
        numba.typeof(value)
    except (ValueError, numba.NumbaError):
        return False
    return True


def global_generators() -> tuple[Any, ...]:
    """Return the states of the global `np.random` and `random` of this thread's compiled code."""
    from beamcli.kernels import internals

    return internals.global_generators()


def named_tuple_classes(value: Any) -> Iterator[type]:
    """The class of every named tuple in `value`, however deeply nested."""
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            yield type(value)
        for member in value:
            yield from named_tuple_classes(member)


def _program(
    entry_point: Any, bound: tuple[Any, ...], arguments: tuple[Any, ...], checked: Checked
) -> "_Program":
    from beamcli.kernels import internals

    signature = internals.tuple_type_of(bound, arguments)
    classes = tuple(named_tuple_classes(bound + arguments))
    # In a notebook, a class stays the same object when a constant that its methods read changes.
    users = tuple(cls for cls in classes if not cls.__module__.startswith("beamcli."))
    version = fingerprint(users)
    with internals.lock:
        if _last_seen.setdefault(users, version) != version:
            _last_seen[users] = version
            _known.cache_clear()
            internals.forget_callees()
        return _known(entry_point, signature, classes, checked)


class _Program:
    """An entry point's machine code, and the file in which it is cached.

    Numba's own cache notices changes to one source file only. This file is instead named after a
    fingerprint of all the code and constants that the entry point reaches, so it is never stale.
    If the file is missing, damaged or unreadable, the entry point is compiled again.
    """

    def __init__(
        self, entry_point: Any, signature: Any, classes: tuple[type, ...], checked: Checked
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
