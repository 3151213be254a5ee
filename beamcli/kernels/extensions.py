"""The compiler's switches, and two functions that `internals.py` makes compilable.

This module does not import Numba, so a command that compiles nothing starts quickly.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, TypeVar, cast

State = TypeVar("State")
Function = TypeVar("Function", bound=Callable[..., Any])
# Whose indices are checked: nobody's, everybody's, or only those in the user's functions.
Checked = bool | Literal["users"]

JIT = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
DEBUG = os.environ.get("BEAMCLI_DEBUG", "0") not in ("", "0")
ACCELERATOR_WANTED = os.environ.get("BEAMCLI_ACCELERATOR", "1") != "0" and not DEBUG


def unless_defined(default: Function) -> Function:
    """Declare an optional method, whose default is the decorated function.

    Example: after the lines below, `finished(policy)` calls `policy.finished()` if the policy has
    that method, and otherwise returns False. It works in Python and in compiled code.

        @unless_defined
        def finished(policy): return False
    """

    @wraps(default)
    def call(owner: Any, *arguments: Any) -> Any:
        method = getattr(owner, default.__name__, None)
        return default(owner, *arguments) if method is None else method(*arguments)

    call.default_method = default  # type: ignore[attr-defined]
    return cast(Function, call)


def borrow(state: State) -> State:
    """Return `state`. In compiled code, reference counting is turned off for its arrays.

    Only the compiler calls this, on the arguments that Python passes to compiled code. Otherwise
    every call of a method would count every array up and down atomically, which costs more than
    a policy's step and makes threads contend for the tables that they share.
    """
    return state
