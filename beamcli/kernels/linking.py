"""How Numba builds and stores our machine code. This file leans on Numba's internals."""

import copy
import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import types
from numba.core import caching, codegen, compiler, registry, serialize
from numba.core.runtime.context import NRTContext


class _Unoptimised(codegen.JITCodeLibrary):
    """Code that is only linked into its caller. Numba would optimise and assemble each level."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Uncounted(NRTContext):
    """Counts no references through named tuples, which is otherwise half of the generated code.

    So a kernel of ours must not put an array that it allocates into a named tuple.
    """

    def get_meminfos(self, builder: Any, kind: Any, value: Any) -> list[Any]:
        held = isinstance(kind, types.BaseNamedTuple)
        return [] if held else super().get_meminfos(builder, kind, value)


class _LinkedOnly(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, _library: Any, *others: Any) -> None:
        generator = copy.copy(target.codegen())
        generator.set_env = lambda *_: None
        super().__init__(typing, target, _Unoptimised(generator, "linked"), *others)
        self.state.targetctx.nrt = _Uncounted(self.state.targetctx, True)


class _Callee(registry.CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Numba would compile the function again for each literal that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


def callee(function: Callable[..., Any], options: dict[str, Any], linked_only: bool) -> Any:
    """`function`, for other compiled code to call. If `linked_only`, it cannot print."""
    options = options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    pipeline = _LinkedOnly if linked_only else compiler.Compiler
    return _Callee(function, targetoptions=options, pipeline_class=pipeline)


class _Checksummed(caching.CompileResultCacheImpl):
    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, target: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, payload = stored
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("damaged machine code")
        return super().rebuild(target, pickle.loads(payload))


class DiskCache(caching.FunctionCache):
    """The cache of a function whose name says all that it depends on. It is only a shortcut, so
    whatever goes wrong with it, the function is compiled instead."""

    _impl_class = _Checksummed

    def _index_key(self, _signature: Any, generator: Any) -> Any:
        return generator.magic_tuple()

    def holds_code(self) -> bool:
        with suppress(Exception):
            return bool(self._cache_file._load_index())
        return False

    def load_overload(self, signature: Any, target: Any) -> Any:
        try:
            return super().load_overload(signature, target)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)
