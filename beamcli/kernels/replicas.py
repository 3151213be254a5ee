"""Many copies of one named tuple's state, among which compiled code moves at no cost.

Each writable array and each record of `scalars` gets its copies side by side in memory, and
read-only arrays are shared. So the first copy tells where all the others lie.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from beamcli.kernels.state import read_only

State = TypeVar("State")


def replicate(state: State, count: int) -> State:
    """The first of `count` copies. Arrays that were one array, or views of it, still are."""
    stacks: dict[int, np.ndarray] = {}

    def copies(values: np.ndarray) -> np.ndarray:
        if not values.flags.writeable or not values.size:
            return values
        stack = stacks.setdefault(values.ctypes.data, np.repeat(values[None], count, axis=0))
        return stack[0, ...]

    def follow(values: np.ndarray) -> np.ndarray:
        follows = values.size and not values.flags.writeable and values.ctypes.data in stacks
        return read_only(stacks[values.ctypes.data][0]) if follows else values

    return _mapped(_mapped(state, copies), follow)


def stacked(first: Any, count: int) -> np.ndarray:
    """A view (count, ...) of the copies of an array or record, given its first copy."""
    values = np.asarray(first)
    return as_strided(values, (count, *values.shape), (values.nbytes, *values.strides))


def replica(first: State, index: int) -> State:
    """Copy number `index`. Its read-only views still follow the first copy's arrays."""

    def moved(values: np.ndarray) -> np.ndarray:
        return stacked(values, index + 1)[index, ...] if values.flags.writeable else values

    return _mapped(first, moved)


def _mapped(value: Any, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_mapped(member, change) for member in value)
    if isinstance(value, np.void):
        record = np.asarray(value)
        changed = change(record)
        # A record that is wrapped anew no longer leads `packed` to the memory of all its copies.
        return value if changed is record else changed.view(np.recarray)[()]
    return change(value) if isinstance(value, np.ndarray) else value
