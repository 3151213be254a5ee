"""Copies a policy's or a simulation's state for another thread or another process.

Ordinary pickling would turn a NumPy view into a separate array, lose the alignment of arrays in
memory, and make read-only arrays writable.
"""

import io
import marshal
import pickle
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from beamcli.kernels.state import CACHE_LINE_BYTES, aligned_bytes

State = TypeVar("State")


def packed(value: object) -> bytes:
    """Pickle `value`, together with any classes and functions that cannot be imported by name."""
    stream = io.BytesIO()
    _Packer(stream).dump(value)
    return stream.getvalue()


def private_copy(state: State) -> State:
    """A deep copy within this process. Read-only arrays, classes and functions are shared."""
    stream, shared = io.BytesIO(), list[Any]()
    _Copier(stream, shared).dump(state)
    return _CopyReader(io.BytesIO(stream.getvalue()), shared).load()


class _Memory:
    """The bytes of an array, which are copied once however many views of that array there are."""

    def __init__(self, owner: np.ndarray) -> None:
        self._bytes = owner.ravel("A").view(np.ndarray).view(np.uint8).data
        self._offset = owner.ctypes.data % CACHE_LINE_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return _placed, (bytes(self._bytes), self._offset)

    @cached_property
    def copy(self) -> np.ndarray:
        return _placed(self._bytes, self._offset)


class _Packer(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._memories: dict[int, _Memory] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file, which messages name.
            return marshal.loads, (marshal.dumps(value),)
        if not (place := _place_in_memory(value)):
            return super().reducer_override(value)
        memory, layout = place
        return _view, (self._memories.setdefault(id(memory), _Memory(memory)), *layout)


class _Copier(_Packer):
    def __init__(self, stream: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(stream)
        self._shared = shared

    def persistent_id(self, value: Any) -> int | None:
        constant = isinstance(value, np.ndarray) and not value.flags.writeable
        # A closure may hold state, or the very object that is being copied.
        function = isinstance(value, FunctionType) and not value.__closure__
        if isinstance(value, _Memory):  # Copied here, so that its bytes stay out of the stream.
            value = value.copy
        elif not (constant or function or isinstance(value, type | ModuleType)):
            return None
        self._shared.append(value)
        return len(self._shared) - 1


class _CopyReader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(stream)
        self._shared = shared

    def persistent_load(self, place: int) -> Any:
        return self._shared[place]


def _place_in_memory(value: Any) -> tuple[np.ndarray, tuple[Any, ...]] | None:
    """The array that owns the memory of `value`, and the arguments with which `_view` remakes it.

    The result is None unless `value` is an array or a record of `scalars` in contiguous memory.
    """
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


def _placed(contents: bytes | memoryview, offset: int) -> np.ndarray:
    """A copy of `contents` that starts `offset` bytes into a processor's cache line."""
    memory = aligned_bytes(offset + len(contents))[offset:]
    memory[:] = np.frombuffer(contents, np.uint8)
    return memory


def _view(memory: np.ndarray, kind: type, layout: tuple[Any, ...], writable: bool) -> Any:
    shape, dtype, offset, strides = layout
    view = np.ndarray(shape, dtype, memory, offset, strides)
    view.flags.writeable = writable
    return view[()] if issubclass(kind, np.void) else view.view(kind)
