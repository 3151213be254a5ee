"""Numeric arrays in .npy, .npz, .mat and .h5 files, read whole or a slice at a time.

The size that a file's header states is checked against the limits before anything is loaded.
"""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.limits import MAX_ARRAY_BYTES, MAX_MATRIX_BYTES, check_limit
from beamcli.readers.files import File, reading
from beamcli.readers.matlab import is_version_7_3, read_variables

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")

_CHUNK_CACHE_BYTES = 2**27
_MATLAB_NUMBERS = ("double", "single", "int", "uint")

Index = tuple[slice | int, ...]


class Variable(NamedTuple):
    """An array that may be too large for memory. `fetch` reads a slice, and `label` names it."""

    label: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Index], np.ndarray]

    @classmethod
    def of(cls, label: str, values: Any) -> "Variable":
        with reading(label):
            array = np.asarray(values)
        if array.dtype.kind not in "iufc":
            raise BeamcliError(f"{label} holds {array.dtype.name} values, and not numbers.")
        return cls(label, array.shape, array.dtype, array.__getitem__)

    def __str__(self) -> str:
        return self.label

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def read(self, index: Index) -> np.ndarray:
        with reading(self):
            return self.fetch(index)

    def whole(self) -> np.ndarray:
        size_bytes = math.prod(self.shape) * max(8, self.dtype.itemsize)
        check_limit(f"Bytes of {self}", size_bytes, MAX_ARRAY_BYTES)
        return self.read((slice(None),) * len(self.shape))


def open_variables(path: Path, stack: ExitStack) -> dict[str, Variable]:
    """The numeric arrays in a file, by name. They can be read as long as `stack` is open.

    A field of a MATLAB struct is called `name.field`, and a nested HDF5 dataset `group/name`.
    """
    file = File(path)
    with file.open(MAX_MATRIX_BYTES) as stream:
        if file.suffix not in ARRAY_SUFFIXES:
            raise BeamcliError(f"{file} is not an array file: {', '.join(ARRAY_SUFFIXES)}.")
        if file.suffix == ".npy":
            header = _npy_header(stream, file.size_bytes, file, MAX_MATRIX_BYTES)
            variables = {path.stem: Variable(str(file), *header, partial(_mapped, lambda: path))}
        elif file.suffix == ".npz":
            variables = dict(_members(stack.enter_context(zipfile.ZipFile(path)), file, stack))
        elif file.suffix == ".mat" and not is_version_7_3(file):
            variables = {
                name: Variable(f"{file} ({name})", array.shape, array.dtype, array.__getitem__)
                for key, outer in read_variables(file).items()
                for name, array in _flattened(key, outer).items()
            }
        else:
            opened = h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES)
            variables = _datasets(stack.enter_context(opened), file)
    return {name: array for name, array in variables.items() if array.dtype.kind in "iufc"}


def pick(
    variables: dict[str, Variable],
    name: str | None,
    path: Path,
    besides: Sequence[Any] = (),
    remedy: str = "Pick one with --variable.",
) -> Variable:
    """Return the variable `name`. If that is None, return the only matrix not in `besides`."""
    if name is not None:
        if name not in variables:
            raise unknown(f"variable of {path}", name, variables)
        return variables[name]
    others = {key: array for key, array in variables.items() if key not in besides}
    matrices = {key: array for key, array in others.items() if np.greater(array.shape, 1).sum() > 1}
    outermost = {key: array for key, array in matrices.items() if "." not in key}
    choices = outermost or matrices or others
    if not choices:
        raise BeamcliError(
            f"{path} holds no array of numbers. In MATLAB, stack any cells with cat."
        )
    if len(choices) > 1:
        listed = ", ".join(f"{key} {array.shape}" for key, array in list(choices.items())[:20])
        raise BeamcliError(f"{path} holds several arrays: {listed}. {remedy}")
    return next(iter(choices.values()))


def _mapped(path: Callable[[], Path], index: Index) -> np.ndarray:
    """Read a slice of an .npy file. Mapping the file anew each time frees the pages read before."""
    return np.array(np.load(path(), mmap_mode="r", allow_pickle=False)[index])


def _members(
    archive: zipfile.ZipFile, file: File, stack: ExitStack
) -> Iterator[tuple[str, Variable]]:
    @cache
    def unpacked(entry: zipfile.ZipInfo) -> Path:
        """Unpack an entry of the zip to a temporary file, which can then be read in slices."""
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        what = f"Unpacked bytes of {file}, against the room in {folder.parent}"
        check_limit(what, entry.file_size, shutil.disk_usage(folder).free)
        with archive.open(entry) as packed, (folder / "array.npy").open("wb") as copy:
            shutil.copyfileobj(packed, copy)
        return folder / "array.npy"

    for entry in archive.infolist():
        with archive.open(entry) as member:
            header = _npy_header(member, entry.file_size, file, MAX_MATRIX_BYTES)
        name, fetch = (
            entry.filename.removesuffix(".npy"),
            partial(_mapped, partial(unpacked, entry)),
        )
        yield name, Variable(f"{file} ({name})", *header, fetch)


def _flattened(name: str, array: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays in MATLAB structs and cells, by name. Cells of equal shape are stacked."""
    if array.dtype.names and array.size == 1:
        fields: dict[str, np.ndarray] = {}
        for key in array.dtype.names:
            fields |= _flattened(f"{name}.{key}", np.asarray(array[key].item()))
        return fields
    if not (array.dtype.hasobject and array.size):
        return {name: array}
    members = [_flattened(name, np.asarray(member)) for member in array.flat]
    axes, stacked = [length for length in array.shape if length > 1], {}
    for key, first in members[0].items():
        cells = [member[key] for member in members if key in member]
        alike = all(cell.shape == first.shape and cell.dtype.kind in "iufc" for cell in cells)
        if alike and len(cells) == len(members):
            stacked[key] = np.stack(cells).reshape(*axes, *first.shape)
    return stacked


def _datasets(opened: h5py.File, file: File) -> dict[str, Variable]:
    if opened.attrs.get("format") == "beamcli cache":
        raise BeamcliError(f"{file} is a cache already. Give it to `beamcli run --data`.")
    matlab, variables = file.suffix == ".mat", {}

    def add(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or not node.shape or name.startswith("#"):
            return
        stored_as = np.asarray(node.attrs.get("MATLAB_class", "double")).astype(str).item()
        if stored_as.startswith(_MATLAB_NUMBERS):
            name = name.replace("/", ".") if matlab else name
            shape = node.shape[::-1] if matlab else node.shape
            dtype = np.dtype(complex) if _is_complex_record(node.dtype) else node.dtype
            variables[name] = Variable(f"{file} ({name})", shape, dtype, partial(fetch, node))

    def fetch(dataset: h5py.Dataset, index: Index) -> np.ndarray:
        # MATLAB stores the axes in reverse, and a complex number as a record.
        values = dataset[index[::-1]].T if matlab else dataset[index]
        return values["real"] + 1j * values["imag"] if values.dtype.names else values

    opened.visititems(add)
    return variables


def _is_complex_record(dtype: np.dtype) -> bool:
    """Whether a type is exactly MATLAB's complex record. h5py crashes if the fields overlap."""
    if not dtype.names or dtype[0].kind not in "iuf":
        return False
    return dtype == np.dtype([("real", dtype[0]), ("imag", dtype[0])])


def read_array(file: File, key: str | None = None) -> np.ndarray:
    """A whole array from a .mat, .npz or .npy file: the one called `key`, or else the first."""
    if file.suffix == ".mat":
        variables = read_variables(file, [key] if key else None)
        if not variables:
            raise BeamcliError(f"{file} holds no array{f' called {key}' if key else 's'}.")
        return next(iter(variables.values()))
    with file.open() as stream:
        if file.suffix != ".npz":
            return _read_npy(stream, file.size_bytes, file)
        with zipfile.ZipFile(stream) as archive:
            if f"{key}.npy" not in archive.namelist():
                raise BeamcliError(f"{file} holds no array called {key}.")
            entry = archive.getinfo(f"{key}.npy")
            with archive.open(entry) as member:
                return _read_npy(member, entry.file_size, file)


def real(values: np.ndarray, file: object, dtype: type = np.float32) -> np.ndarray:
    """Real `values` as floats. A value that is too large for `dtype` becomes infinite."""
    if values.dtype.kind not in "iuf":
        raise BeamcliError(f"{file} holds {values.dtype.name} values where real numbers belong.")
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype, copy=False)


def check_shape(values: np.ndarray, expected: tuple[int, ...], file: File, source: object) -> None:
    if values.shape != expected:
        raise BeamcliError(f"{file} has shape {values.shape}, but {source} implies {expected}.")


def _npy_header(
    stream: IO[bytes], size_bytes: int, file: File, limit_bytes: int
) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type in an .npy header. A pickle, or too large a shape, is refused."""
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
    _npy_header(stream, size_bytes, file, MAX_ARRAY_BYTES)
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)
