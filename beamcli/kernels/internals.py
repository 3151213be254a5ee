"""beamcli's extensions of Numba. Nothing here is needed to write a policy.

Compiled code can call the methods of a named tuple, an optional method (`unless_defined`) and any
plain function that is marked as a kernel or belongs to the user. Machine code can be saved and
loaded without Numba's own cache. Everything here works with Numba's own pipeline, and
the package `accelerator` only makes compiling quicker.
"""

import copy
import gc
import pickle
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from inspect import getattr_static, isfunction
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba import _helperlib, types
from numba.core import caching, compiler, registry, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel import default_manager
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import infer_getattr, lower_builtin, typeof_impl

from beamcli.kernels.extensions import ACCELERATOR_WANTED, DEBUG, Checked
from beamcli.kernels.intrinsics import Pinned, borrow
from beamcli.provenance.own_code import is_beamcli, is_library

# The accelerator replaces parts of Numba's compiler, so it serves only releases that passed
# tests/test_compiler.py with it.
TESTED_RELEASES = [(0, minor) for minor in range(61, 69)]
ACCELERATED = ACCELERATOR_WANTED and numba.version_info.short in TESTED_RELEASES

# Fast-math is off because policies give an infinite score to a beam that they have not read.
_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "fastmath": False,
    "forceinline": True,
    "no_cfunc_wrapper": True,
}
# The name of the program that is being compiled, and whose indices are checked in it.
_compiling: ContextVar[tuple[str, Checked]] = ContextVar("compiling", default=("", False))

lock = global_compiler_lock


def environment() -> tuple[Any, ...]:
    """What machine code depends on besides its source: the processor and Numba's settings."""
    switches = numba.config.BOUNDSCHECK, int(numba.config.OPT), DEBUG, ACCELERATED
    return _context().codegen().magic_tuple(), numba.__version__, switches


def cache_folder(function: Callable[..., Any]) -> Path | None:
    """The folder in which Numba would cache `function`, or None if no folder is writable."""
    try:
        return Path(caching.FunctionCache(function).cache_path)
    except RuntimeError:
        return None


def tuple_type_of(bound: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    """The Numba type of an entry point's arguments, of which the `bound` ones come first."""
    pinned = [Pinned(numba.typeof(value)) for value in bound]
    return types.Tuple([*pinned, *map(numba.typeof, arguments)])


def compiled(entry_point: Any, tuple_type: Any, name: str, checked: Checked) -> Any:
    """Compile `entry_point`, and return Numba's `CompileResult`.

    The machine code takes all the arguments as one tuple, whose Numba type is `tuple_type`. Python
    holds that tuple until the call returns, so references to its arrays are not counted. For that
    reason an entry point may return only numbers.
    """
    token, collecting = _compiling.set((name, checked)), gc.isenabled()
    gc.disable()  # Numba makes millions of objects, and nearly all of them stay alive.
    try:
        function = _callee_type(entry_point).dispatcher

        def program(arguments: Any) -> Any:
            return function(*borrow(arguments))

        program.__qualname__ = name
        options = _OPTIONS | {"nogil": True}
        dispatcher = registry.CPUDispatcher(
            program, targetoptions=options, pipeline_class=_pipeline(entry=True)
        )
        dispatcher.compile((tuple_type,))
    finally:
        _compiling.reset(token)
        if collecting:
            gc.enable()
    (result,) = dispatcher.overloads.values()
    if default_manager[result.signature.return_type].contains_nrt_meminfo():
        raise numba.TypingError(
            f"{entry_point.__name__} is called from Python, so it may return only numbers. "
            "Write arrays into one of its arguments instead."
        )
    return result


def saved(result: Any) -> bytes | None:
    """Serialise a `CompileResult`, or return None if its code holds this process's addresses.

    The types of the arguments are left out, so that loading never imports a user's class.
    """
    if result.library.has_dynamic_globals:
        return None
    code, description, own_environment, _, *others = result._reduce()
    description = copy.copy(description)
    description.argtypes = description.restype = None
    return serialize.dumps((code, description, own_environment, None, *others))


def loaded(code: bytes) -> Any:
    """Rebuild a `CompileResult` from the bytes of `saved`, without importing all of Numba."""
    rtsys.initialize(_context())
    return compiler.CompileResult._rebuild(_context(), *pickle.loads(code))


def forget_callees() -> None:
    """Compile every function again from now on. Call this when a global constant has changed."""
    _callee.cache_clear()


def global_generators() -> tuple[Any, ...]:
    """The states of `np.random` and of `random` in this thread's compiled code."""
    pointers = _helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()
    return tuple(map(_helperlib.rnd_get_state, pointers))


def _context() -> Any:
    return registry.cpu_target.target_context


def _pipeline(entry: bool) -> type:
    """The compiler class for an entry point, or for a function that compiled code calls."""
    if not ACCELERATED:
        return compiler.Compiler
    from beamcli.kernels.accelerator.pipeline import CalleePipeline, EntryPipeline

    return EntryPipeline if entry else CalleePipeline


# The functions that compiled code may call.


class _Callee(registry.CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Treat a literal as its type, or Numba would compile the function again for each value."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


@cache
def _callee(function: Any, checked: object) -> Any:
    options = _OPTIONS | getattr(function, "kernel_options", {})
    options |= {"boundscheck": bool(checked or DEBUG), "no_cpython_wrapper": True}
    return _Callee(
        function if ACCELERATED else _uniquely_named(function),
        targetoptions=options,
        pipeline_class=_pipeline(entry=False),
    )


def _uniquely_named(function: Any) -> Any:
    """A copy of `function` with a name that no other process uses.

    Numba's own pipeline exports the name of every function. A program from the cache could then
    call another program's function of the same name, such as an older version of it.
    """
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    twin.__qualname__ = f"{function.__qualname__}_{uuid.uuid4().hex[:8]}"
    return twin


def _callee_type(function: Any) -> Any:
    """Return the Numba type through which compiled code calls `function`.

    A user's function is compiled anew for each program, as the constants that it reads may change.
    """
    name, checked = _compiling.get()
    return types.Dispatcher(_callee(function, name if _is_users(function) else checked is True))


def _is_users(function: Any) -> bool:
    """Whether a user's program is being compiled and `function` lies in one of the user's files."""
    file, (_, checked) = function.__code__.co_filename, _compiling.get()
    return bool(checked) and not is_library(file) and not is_beamcli(file)


@typeof_impl.register(FunctionType)
def _type_of_function(function: Any, _context: Any) -> Any:
    if hasattr(function, "default_method"):
        return _optional_method_type(function.default_method)
    is_kernel = hasattr(function, "kernel_options") or _is_users(function)
    return _callee_type(function) if is_kernel else None


@typeof_impl.register(registry.CPUDispatcher)
def _type_of_jitted(jitted: Any, _context: Any) -> Any:
    """A user's `@njit` function is compiled like a plain one, so that its indices are checked."""
    if _is_users(jitted.py_func) and not isinstance(jitted, _Callee):
        return _callee_type(jitted.py_func)
    return jitted._numba_type_


# Methods. Numba's `overload_method` would allow each name only one signature for all named tuples.


@infer_getattr
class _Methods(AttributeTemplate):
    """Compiles `instance.name(...)` as the call `function(instance, ...)`."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        function = getattr_static(owner.instance_class, name, None)
        if not isfunction(function):
            return None
        return types.BoundFunction(_method_template(_callee_type(function)), owner)


@cache
def _method_template(callee: Any) -> type:
    class Method(AbstractTemplate):
        key = ("method", callee)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return callee.get_call_type(self.context, (self.this, *arguments), keywords).as_method()

    _lower_as_call(Method.key, lambda _: callee)
    return Method


@cache
def _optional_method_type(default: Any) -> Any:
    """The Numba type of the function that `unless_defined` made from `default`."""

    def callee_for(owner: Any) -> Any:
        return _callee_type(getattr(owner.instance_class, default.__name__, default))

    class Call(AbstractTemplate):
        key = ("optional", default)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return callee_for(arguments[0]).get_call_type(self.context, arguments, keywords)

    _lower_as_call(Call.key, callee_for)
    return types.Function(Call)


def _lower_as_call(key: Any, callee_for: Callable[[Any], Any]) -> None:
    """Translate the operation `key` on a named tuple as a call of `callee_for(tuple's type)`."""

    @lower_builtin(key, types.BaseNamedTuple, types.VarArg(types.Any))
    def compile_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = callee_for(signature.args[0])
        call = context.get_function(
            callee, callee.get_call_type(context.typing_context, signature.args, {})
        )
        context.add_linking_libs(getattr(call, "libs", ()))
        return call(builder, arguments)
