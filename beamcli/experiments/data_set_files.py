"""The three file formats of an exported data set, each written a few rows at a time.

`numpy.savez` and `scipy.io.savemat` need whole arrays in memory. The labels of a million links of
180 beams alone take 720 MB, and `savemat` copies them.
"""

import shutil
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.files import spreadsheet_text
from beamcli.limits import MAX_ARRAY_BYTES

Arrays = dict[str, np.ndarray]

_STAMP = b"beamcli data set, format 4"


class FileFormat(NamedTuple):
    """The functions that write one file format, and that recognise a file which beamcli wrote.

    `write(path, episodes, set_b, parts)` takes the data set in `parts` of a few rows each.
    """

    write: Callable[[Path, int, np.ndarray, Iterator[Arrays]], None]
    is_ours: Callable[[Path], bool]


def file_format(path: Path) -> FileFormat:
    """The format that the ending of `path` names."""
    formats = {
        ".npz": FileFormat(_write_npz, _is_our_npz),
        ".mat": FileFormat(_write_mat, _is_our_mat),
        ".csv": FileFormat(_write_csv, _is_our_csv),
    }
    if path.suffix.lower() not in formats:
        raise BeamcliError(f"The name of a data set ends in .npz, .mat or .csv, unlike {path}.")
    return formats[path.suffix.lower()]


def _write_npz(path: Path, episodes: int, set_b: np.ndarray, parts: Iterator[Arrays]) -> None:
    """Write a .npz file. Each array is gathered in a temporary file, as a zip cannot interleave."""
    with ExitStack() as stack:
        first, files = next(parts), dict[str, IO[bytes]]()
        for name, values in first.items():
            files[name] = stack.enter_context(TemporaryFile(dir=path.parent))
            shape = (episodes, *values.shape[1:])
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(files[name], header)
        for part in chain([first], parts):
            for name, values in part.items():
                files[name].write(values.tobytes())
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        archive.comment = _STAMP
        with archive.open("set_b.npy", "w") as member:
            np.save(member, set_b)
        for name, file in files.items():
            file.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)


def _is_our_npz(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return archive.comment.startswith(b"beamcli data set")


def _write_csv(path: Path, episodes: int, set_b: np.ndarray, parts: Iterator[Arrays]) -> None:
    """Write a CSV file, in which column i of an array called NAME becomes the column NAME_i."""
    import pandas as pd

    with path.open("w", encoding="utf-8", newline="") as stream:
        for number, part in enumerate(parts):
            columns: dict[str, object] = {}
            for name, values in (part | {"set_b": np.tile(set_b, (len(part["bs"]), 1))}).items():
                if values.ndim == 1:
                    columns[name] = values
                else:
                    columns |= {f"{name}_{place}": column for place, column in enumerate(values.T)}
            columns["bs"] = [spreadsheet_text(name) for name in part["bs"]]
            pd.DataFrame(columns).to_csv(stream, header=number == 0, index=False)


def _is_our_csv(path: Path) -> bool:
    with path.open(encoding="utf-8") as stream:
        header = stream.readline(2**20)
    return header.startswith("bs,user,repeat,") and ",rewards_dbm_0," in header


# A level 5 MAT-file, which MATLAB, Octave and SciPy all read. For each NumPy type, these are the
# codes of the MATLAB class and of the stored numbers. Text is stored as 16-bit characters.
_MAT_CODES = {"<f8": (6, 9), "<f4": (7, 7), "<u2": (4, 4), "|b1": (0x200 + 9, 2)}
_MAT_TITLE = b"MATLAB 5.0 MAT-file, "


def _write_mat(path: Path, episodes: int, set_b: np.ndarray, parts: Iterator[Arrays]) -> None:
    """Write a .mat file. It stores a matrix by columns, so a part goes into each column in turn."""
    with path.open("wb") as stream:
        stream.write((_MAT_TITLE + _STAMP).ljust(124) + b"\x00\x01IM")
        stream.seek(_reserve_matrix(stream, "set_b", (1, len(set_b)), np.dtype(float)))
        stream.write(set_b.astype(float).tobytes())
        starts: dict[str, int] = {}
        row = 0
        for part in parts:
            for name, values in part.items():
                matrix = _as_matrix(values)
                if name not in starts:
                    shape = episodes, matrix.shape[1]
                    starts[name] = _reserve_matrix(stream, name, shape, matrix.dtype)
                for place, column in enumerate(matrix.T):
                    stream.seek(starts[name] + (place * episodes + row) * matrix.itemsize)
                    stream.write(column.tobytes())
            row += len(part["bs"])


def _as_matrix(values: np.ndarray) -> np.ndarray:
    """Convert to a MATLAB matrix, with integers as doubles and strings as rows of characters."""
    if values.dtype.kind == "U":
        characters = values.view(np.uint32).reshape(len(values), -1)
        return np.where(characters == 0, ord(" "), characters).astype(np.uint16)
    values = values.astype(float) if values.dtype.kind == "i" else values
    return values[:, None] if values.ndim == 1 else values


def _reserve_matrix(stream: IO[bytes], name: str, shape: tuple[int, int], dtype: np.dtype) -> int:
    """Append a variable filled with zeros, and return the offset of its first number."""
    class_code, type_code = _MAT_CODES[dtype.str]
    size_bytes = shape[0] * shape[1] * dtype.itemsize
    if size_bytes >= MAX_ARRAY_BYTES:
        raise BeamcliError(
            f"{name} takes {size_bytes:,} bytes, and a .mat file holds at most 2 GiB in a "
            "variable. Export a .npz file, or lower --repeats or --limit."
        )
    # The flags, the shape, the name and the numbers each follow their type and their size in bytes,
    # and each is padded to a multiple of 8 bytes.
    header = struct.pack("<10I", 6, 8, class_code, 0, 5, 8, *shape, 1, len(name))
    header += name.encode() + bytes(-len(name) % 8) + struct.pack("<2I", type_code, size_bytes)
    padded_bytes = size_bytes + -size_bytes % 8
    stream.seek(0, 2)
    stream.write(struct.pack("<2I", 14, len(header) + padded_bytes) + header)
    start = stream.tell()
    stream.truncate(start + padded_bytes)
    return start


def _is_our_mat(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(128).startswith(_MAT_TITLE + b"beamcli data set")
