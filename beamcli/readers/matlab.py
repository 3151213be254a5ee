"""Variables from MATLAB 5 files, which SciPy reads.

SciPy trusts the sizes and type codes in such a file, so they are checked here first. Without the
check, changing one random byte of an uncompressed file like DeepMIMO's ended SciPy 1.17 with a
segmentation fault in 2 of 400 trials, and a wrong size can exhaust the memory.

The file is a 128-byte header followed by elements. Each element has a type code, a length and a
payload, and the payload of a matrix consists of elements again.
"""

import math
import struct
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, check_limit
from beamcli.readers.files import File

_HEADER_BYTES = 128
_MATRIX_TYPE, _COMPRESSED_TYPE = 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL_CLASS, _STRUCT_CLASS, _TEXT_CLASS, _NUMBER_CLASSES = 1, 2, 4, range(6, 16)
_COMPLEX_FLAG = 0x08


def is_version_7_3(file: File) -> bool:
    """Whether the file is HDF5 behind a MATLAB header."""
    with file.open(2**63) as stream:
        return stream.read(_HEADER_BYTES).endswith(b"\x00\x02IM")


def read_variables(file: File, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """The variables among `names`, or all variables. Objects and sparse arrays are skipped."""
    from scipy.io import loadmat  # Slow to import, and most sources have no MATLAB file.

    if is_version_7_3(file):
        raise BeamcliError(f"{file} is a MATLAB 7.3 file. Save it again with save(..., '-v7').")
    with file.open() as stream:
        if not stream.read(_HEADER_BYTES).endswith(b"\x00\x01IM"):
            raise BeamcliError(
                f"{file} is damaged, or is in MATLAB 4's or Octave's format. Save it with -v7."
            )
        found = list(_readable_names(memoryview(stream.read()), names, file))
        stream.seek(0)
        variables = loadmat(stream, variable_names=found) if found else {}
        return {name: np.asarray(variables[name]) for name in found}


def _readable_names(content: memoryview, names: Sequence[str] | None, file: File) -> Iterator[str]:
    for kind, matrix in _elements(content):
        if kind == _COMPRESSED_TYPE:
            _, size_bytes = struct.unpack("<II", zlib.decompressobj().decompress(matrix[:1024], 8))
            check_limit(f"Bytes of an array in {file}", size_bytes, MAX_ARRAY_BYTES)
            matrix = memoryview(zlib.decompressobj().decompress(matrix, 8 + size_bytes))[8:]
        _, _, (_, name_bytes), *_ = _elements(matrix)
        name = str(name_bytes, "latin-1")
        if name and (names is None or name in names) and _is_readable(matrix):
            yield name


def _elements(content: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type code and the payload of each element in `content`."""
    offset = 0
    while offset < len(content):
        kind, size = struct.unpack_from("<II", content, offset)
        offset += 8
        if kind >> 16:  # A payload of up to four bytes takes the place of the length.
            yield kind & 0xFFFF, content[offset - 4 : offset][: kind >> 16]
        elif offset + size <= len(content):
            yield kind, content[offset : offset + size]
            offset += size if kind == _COMPRESSED_TYPE else size + -size % 8
        else:
            raise EOFError("it ends in the middle of an array.")


def _is_readable(matrix: memoryview) -> bool:
    """Whether a matrix holds only numbers, text, cells and structs. Damage raises an error."""
    if not matrix:
        return True
    (_, flags), (_, shape), _, *parts = _elements(matrix)
    members = []
    if flags[0] in (_CELL_CLASS, _STRUCT_CLASS):
        members = parts if flags[0] == _CELL_CLASS else parts[2:]  # After the fields' names.
        sound = all(kind == _MATRIX_TYPE for kind, _ in members)
    elif flags[0] in (_TEXT_CLASS, *_NUMBER_CLASSES):
        sound = len(parts) == 1 + bool(flags[1] & _COMPLEX_FLAG)
        sound = sound and all(kind in _PLAIN_TYPES for kind, _ in parts)
    else:
        return False
    values = math.prod(shape.cast("i"))
    sound = sound and len(flags) == 8 and len(shape) >= 8  # Every array has two axes or more.
    if not (sound and 0 <= values <= (len(members) or len(matrix))):
        raise ValueError(f"an array of shape {tuple(shape.cast('i'))} does not match its content.")
    return all(_is_readable(member) for _, member in members)
