"""What compiled code may call besides kernels, as it behaves in Python. `internals` compiles it."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

State = TypeVar("State")
Function = TypeVar("Function", bound=Callable[..., Any])

JIT = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
DEBUG = os.environ.get("BEAMCLI_DEBUG", "0") not in ("", "0")


def unless_defined(default: Function) -> Function:
    """`name(owner, ...)` calls `owner.name(...)` if there is one, and else `default`."""

    @wraps(default)
    def call(owner: Any, *arguments: Any) -> Any:
        method = getattr(owner, default.__name__, None)
        return default(owner, *arguments) if method is None else method(*arguments)

    call.default_method = default  # type: ignore[attr-defined]
    return cast(Function, call)


def borrow(state: State) -> State:
    """The tuple `state`, with reference counting off for its arrays; the caller keeps them alive.

    Otherwise every method call counts every array up and down atomically, which costs more than
    a policy's step and makes threads fight over shared tables.
    """
    return state
