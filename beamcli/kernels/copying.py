"""Copies of state, for another thread or another process.

Plain pickling would cut a view loose from its array, move arrays off their cache lines and make
constants writable.
"""

import io
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from beamcli.kernels.state import CACHE_LINE_BYTES, aligned

State = TypeVar("State")


def packed(value: object) -> bytes:
    """`value` for `pickle.loads`. Classes and functions that cannot be imported go with it."""
    stream = io.BytesIO()
    _Packer(stream).dump(value)
    return stream.getvalue()


def private_copy(state: State) -> State:
    """A copy of nested tuples and their writable arrays. Read-only arrays are shared."""
    memories: dict[int, np.ndarray] = {}

    def copied(value: Any) -> Any:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(copied, value))
        if not (place := _place_in_memory(value)) or not value.flags.writeable:
            return value
        memory, layout = place
        if id(memory) not in memories:
            memories[id(memory)] = _placed(*_Memory(memory).contents())
        return _view(memories[id(memory)], *layout)

    return copied(state)


class _Memory:
    """The array that owns the bytes under some views."""

    def __init__(self, owner: np.ndarray) -> None:
        self.owner = owner

    def contents(self) -> tuple[bytes, int]:
        return self.owner.tobytes("A"), self.owner.ctypes.data % CACHE_LINE_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return _placed, self.contents()


class _Packer(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._memories: dict[int, _Memory] = {}

    def reducer_override(self, value: Any) -> Any:
        if not (place := _place_in_memory(value)):
            return super().reducer_override(value)
        memory, layout = place
        return _view, (self._memories.setdefault(id(memory), _Memory(memory)), *layout)


def _place_in_memory(value: Any) -> tuple[np.ndarray, tuple[Any, ...]] | None:
    """For an array or a record of `scalars`: the array that owns it, and the rest of `_view`."""
    is_record = isinstance(value, np.void) and value.base is not None
    if not (is_record or type(value) in (np.ndarray, np.recarray)) or value.dtype.hasobject:
        return None
    memory = value
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    if not memory.flags.forc or not value.size:
        return None
    offset = np.asarray(value).ctypes.data - memory.ctypes.data
    layout = value.shape, value.dtype, offset, value.strides
    return memory, (type(value), layout, value.flags.writeable)


def _placed(contents: bytes, offset: int) -> np.ndarray:
    return aligned(np.frombuffer(bytes(offset) + contents, np.uint8), np.uint8)[offset:]


def _view(memory: np.ndarray, kind: type, layout: tuple[Any, ...], writable: bool) -> Any:
    shape, dtype, offset, strides = layout
    view = np.ndarray(shape, dtype, memory, offset, strides)
    view.flags.writeable = writable
    return view[()] if issubclass(kind, np.void) else view.view(kind)
