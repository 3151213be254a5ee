"""Mutable storage for the fields of a named tuple."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Scalars: TypeAlias = Any

CACHE_LINE_BYTES = 64


def scalars(**initial: float | np.number) -> Scalars:
    """Return a record of named numbers that compiled code can change, unlike a tuple's fields.

    Example: `state = scalars(beam=0)`, and then `state.beam += 1`.
    """
    fields = [(name, np.asarray(value).dtype) for name, value in initial.items()]
    record = np.array([tuple(initial.values())], np.dtype(fields, align=True))
    return aligned(record, record.dtype).view(np.recarray)[0]


def aligned_bytes(count: int) -> np.ndarray:
    """`count` zero bytes that start on a processor's cache line and share no line with other data.

    No vector load then straddles two lines, and no two threads write to the same line.
    """
    room = np.zeros(count + 2 * CACHE_LINE_BYTES, np.uint8)
    start = -room.ctypes.data % CACHE_LINE_BYTES
    return room[start : start + count]


def aligned(values: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    """A copy of `values`, converted to `dtype`, that starts on a processor's cache line."""
    copy = aligned_bytes(values.size * np.dtype(dtype).itemsize).view(dtype).reshape(values.shape)
    copy[...] = values
    return copy


def read_only(values: np.ndarray) -> np.ndarray:
    """Return a read-only view of `values`, which still shows later changes to `values`."""
    view = values.view()
    view.flags.writeable = False
    return view


def constant(values: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    """An aligned, read-only copy of `values`, for a table that never changes.

    Threads share a policy's read-only arrays, whereas each thread copies its writable ones.
    """
    return read_only(aligned(values, dtype))
