"""Handing many large tuples to compiled code at once."""

from typing import Any, TypeVar

import numpy as np
from numba import types
from numba.extending import lower_builtin, type_callable

State = TypeVar("State")

PINNED_BYTES = 8192


def pin(state: Any, place: np.ndarray) -> None:
    """In compiled code, note in `place` (PINNED_BYTES) where the arrays of a borrowed tuple lie.

    Passing a large tuple from Python takes microseconds, and `pinned` gets it back in none.
    """


def pinned(like: State, place: np.ndarray) -> State:
    """The tuple, of the type of `like`, that `pin` noted in `place`."""
    raise NotImplementedError("Only compiled code can do this.")


type_callable(pin)(lambda _context: lambda state, place: types.none)
type_callable(pinned)(lambda _context: lambda like, place: like)


def _pinned_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    assert context.get_abi_sizeof(arguments[0].type) <= PINNED_BYTES
    start = context.make_array(signature.args[1])(context, builder, arguments[1]).data
    return builder.bitcast(start, arguments[0].type.as_pointer())


@lower_builtin(pin, types.BaseTuple, types.Array)
def _compile_pin(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[0], _pinned_address(context, builder, signature, arguments))
    return context.get_dummy_value()


@lower_builtin(pinned, types.BaseTuple, types.Array)
def _compile_pinned(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_pinned_address(context, builder, signature, arguments))
