"""The numeric arrays in a .npy, .npz, .mat or .h5 file, each read a slice at a time."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.limits import MAX_ARRAY_BYTES, MAX_MATRIX_BYTES, check_limit
from beamcli.readers.formats.arrays import npy_header
from beamcli.readers.formats.folders import File, reading
from beamcli.readers.formats.matlab import is_version_7_3, read_variables

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")

_CHUNK_CACHE_BYTES = 2**27
_MATLAB_NUMBERS = ("double", "single", "int", "uint")

Index = tuple[slice | int, ...]


class Variable(NamedTuple):
    """An array that may be too large for memory. `label` names it in messages."""

    label: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Index], np.ndarray]

    @classmethod
    def of(cls, label: str, values: Any) -> "Variable":
        """An array that is in memory."""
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
    """By name. A field of a MATLAB struct is `name.field`, and a nested dataset `group/name`."""
    file = File.on_disk(path)
    if file.suffix not in ARRAY_SUFFIXES:
        raise BeamcliError(f"{file} is not an array file: {', '.join(ARRAY_SUFFIXES)}.")
    with file.open(MAX_MATRIX_BYTES) as stream:
        if file.suffix == ".npy":
            header = npy_header(stream, file.size_bytes(), file, MAX_MATRIX_BYTES)
            variables = {path.stem: Variable(str(file), *header, partial(_mapped, lambda: path))}
        elif file.suffix == ".npz":
            variables = dict(_members(stack.enter_context(zipfile.ZipFile(path)), file, stack))
        elif file.suffix == ".mat" and not is_version_7_3(file):
            variables = dict(_fields(read_variables(file), "", file))
        else:
            opened = h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES)
            variables = _datasets(stack.enter_context(opened), file)
    return {name: each for name, each in variables.items() if each.dtype.kind in "iufc"}


def pick(
    variables: dict[str, Variable], name: str | None, path: Path, besides: Sequence[Any] = ()
) -> Variable:
    """The variable called `name`, else the only matrix `besides` some names."""
    if name is not None:
        if name not in variables:
            raise unknown(f"variable of {path}", name, variables)
        return variables[name]
    others = {key: each for key, each in variables.items() if key not in besides}
    matrices = {key: each for key, each in others.items() if sum(n > 1 for n in each.shape) > 1}
    outermost = {key: each for key, each in matrices.items() if "." not in key}
    choices = outermost or matrices or others
    if not choices:
        raise BeamcliError(f"{path} holds no array of numbers.")
    if len(choices) > 1:
        listed = ", ".join(f"{key} {each.shape}" for key, each in list(choices.items())[:20])
        raise BeamcliError(f"{path} holds several arrays: {listed}. Pick one with --variable.")
    return next(iter(choices.values()))


def _mapped(path: Callable[[], Path], index: Index) -> np.ndarray:
    """Mapped anew for each slice, so that the pages read do not stay in the process's memory."""
    return np.array(np.load(path(), mmap_mode="r", allow_pickle=False)[index])


def _members(
    archive: zipfile.ZipFile, file: File, stack: ExitStack
) -> Iterator[tuple[str, Variable]]:
    @cache
    def unpacked(entry: zipfile.ZipInfo) -> Path:
        """A zip can only be read from its start, so slices come from a temporary copy."""
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        what = f"Unpacked bytes of {file}, against the room in {folder.parent}"
        check_limit(what, entry.file_size, shutil.disk_usage(folder).free)
        with archive.open(entry) as packed, (folder / "array.npy").open("wb") as copy:
            shutil.copyfileobj(packed, copy)
        return folder / "array.npy"

    for entry in archive.infolist():
        with archive.open(entry) as member:
            header = npy_header(member, entry.file_size, file, MAX_MATRIX_BYTES)
        name = entry.filename.removesuffix(".npy")
        yield (
            name,
            Variable(f"{file} ({name})", *header, partial(_mapped, partial(unpacked, entry))),
        )


def _fields(values: dict[str, Any], prefix: str, file: File) -> Iterator[tuple[str, Variable]]:
    for key, array in values.items():
        name = prefix + key
        if array.dtype.names and array.size == 1:
            fields = {field: np.asarray(array[field].item()) for field in array.dtype.names}
            yield from _fields(fields, f"{name}.", file)
        else:
            yield name, Variable(f"{file} ({name})", array.shape, array.dtype, array.__getitem__)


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
    """The layout must be exact: h5py overruns its buffer on a record whose fields overlap."""
    return (
        bool(dtype.names)
        and dtype == np.dtype([("real", dtype[0]), ("imag", dtype[0])])
        and dtype[0].kind in "iuf"
    )
