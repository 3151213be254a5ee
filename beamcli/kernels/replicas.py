"""Many copies (replicas) of a named tuple, for simulating a batch of episodes side by side.

The copies of each writable array, and of each record of `scalars`, lie one after another in memory.
Read-only arrays are shared. Compiled code therefore needs only the first replica, and reaches any
other by adding an offset to each address.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from beamcli.kernels.state import read_only

State = TypeVar("State")


def replicate(state: State, count: int) -> State:
    """Make `count` replicas of `state`, and return the first.

    If two fields of `state` start at the same address, they share memory in the result too.
    """
    stacks: dict[int, np.ndarray] = {}

    def first_copy(values: np.ndarray) -> np.ndarray:
        if not values.flags.writeable or not values.size:
            return values
        stack = stacks.setdefault(values.ctypes.data, np.repeat(values[None], count, axis=0))
        return stack[0, ...]

    def view_of_first_copy(values: np.ndarray) -> np.ndarray:
        """A read-only view of a writable field must show that field's copy."""
        if values.flags.writeable or not values.size or values.ctypes.data not in stacks:
            return values
        return read_only(stacks[values.ctypes.data][0])

    return _mapped(_mapped(state, first_copy), view_of_first_copy)


def stacked(first: Any, count: int) -> np.ndarray:
    """A view (count, ...) of the copies of an array or record, given its first copy."""
    values = np.asarray(first)
    return as_strided(values, (count, *values.shape), (values.nbytes, *values.strides))


def replica(first: State, index: int) -> State:
    """Return replica number `index`, given the first replica. `index` is not range-checked.

    Its read-only fields are those of the first replica, even if they are views of a writable field.
    """

    def moved(values: np.ndarray) -> np.ndarray:
        return stacked(values, index + 1)[index, ...] if values.flags.writeable else values

    return _mapped(first, moved)


def _mapped(value: Any, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_mapped(member, change) for member in value)
    if isinstance(value, np.void):
        record = np.asarray(value)
        changed = change(record)
        # An unchanged record is kept as it is, so that `packed` can find the array that owns it.
        return value if changed is record else changed.view(np.recarray)[()]
    return change(value) if isinstance(value, np.ndarray) else value
