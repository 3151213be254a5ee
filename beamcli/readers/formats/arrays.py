"""Numeric arrays from .npy, .npz and .mat files. What a header claims is checked before loading."""

import math
import zipfile
from typing import IO

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, check_limit
from beamcli.readers.formats.folders import File
from beamcli.readers.formats.matlab import read_variables


def read_array(file: File, key: str | None = None) -> np.ndarray:
    """The array called `key`, or else the first one, whatever the file's type."""
    if file.suffix == ".mat":
        variables = read_variables(file, [key] if key else None)
        if not variables:
            raise BeamcliError(f"{file} holds no array{f' called {key}' if key else 's'}.")
        return next(iter(variables.values()))
    with file.open() as stream:
        if file.suffix != ".npz":
            return _read_npy(stream, file.size_bytes(), file)
        with zipfile.ZipFile(stream) as archive:
            if f"{key}.npy" not in archive.namelist():
                raise BeamcliError(f"{file} holds no array called {key}.")
            entry = archive.getinfo(f"{key}.npy")
            with archive.open(entry) as member:
                return _read_npy(member, entry.file_size, file)


def real(values: np.ndarray, file: object, dtype: type = np.float32) -> np.ndarray:
    """`values` as floats. One that is too large for `dtype` becomes infinite."""
    if values.dtype.kind not in "iuf":
        raise BeamcliError(f"{file} holds {values.dtype.name} values where real numbers belong.")
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype, copy=False)


def check_shape(values: np.ndarray, expected: tuple[int, ...], file: File, source: object) -> None:
    """Refuse an array whose shape is not the one that `source` implies."""
    if values.shape != expected:
        raise BeamcliError(f"{file} has shape {values.shape}, but {source} implies {expected}.")


def npy_header(
    stream: IO[bytes], size_bytes: int, file: File, limit_bytes: int
) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type of an array that is no pickle, and fits both its file and the limit."""
    npy = np.lib.format
    first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise BeamcliError(f"{file} holds a pickle, which could run code. Save plain numbers.")
    claimed_bytes = math.prod(max(1, length) for length in shape) * dtype.itemsize
    check_limit(f"Bytes of the array in {file}", claimed_bytes, limit_bytes)
    if all(shape) and claimed_bytes > size_bytes - stream.tell():
        raise EOFError(f"it ends before its array of shape {shape} does.")
    return shape, dtype


def _read_npy(stream: IO[bytes], size_bytes: int, file: File) -> np.ndarray:
    npy_header(stream, size_bytes, file, MAX_ARRAY_BYTES)
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)
