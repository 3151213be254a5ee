"""The compiler's switches, and optional methods, which `internals.py` makes compilable.

This module does not import Numba, so a command that compiles nothing starts quickly.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, TypeVar, cast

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
