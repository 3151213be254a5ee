"""Variables from MATLAB 5 files.

SciPy trusts the sizes and type codes in such a file, so a damaged one can exhaust memory or crash
the interpreter. The file's outline is therefore checked first. It is a 128-byte header and then
elements, each a type code, a length and a payload. A matrix's payload is elements again.
"""

import math
import struct
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.io import loadmat

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, check_limit
from beamcli.readers.formats.folders import File

_HEADER_BYTES = 128
_VERSION_5, _VERSION_7_3 = b"\x00\x01IM", b"\x00\x02IM"
_NUMBER_TYPES, _MATRIX_TYPE, _COMPRESSED_TYPE = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13}, 14, 15
_CELL_CLASS, _STRUCT_CLASS, _NUMBER_CLASSES = 1, 2, range(6, 16)
_COMPLEX_FLAG = 0x08


def read_variables(file: File, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    """Those of `names` that the file holds, or with None its first variable."""
    with file.open() as stream:
        found = _checked_names(memoryview(stream.read()), names, file)
        stream.seek(0)
        variables = loadmat(stream, variable_names=found) if found else {}
        return {name: np.asarray(variables[name]) for name in found}


def _checked_names(content: memoryview, names: Sequence[str] | None, file: File) -> list[str]:
    version = content[_HEADER_BYTES - 4 : _HEADER_BYTES]
    if version == _VERSION_7_3:
        raise BeamcliError(f"{file} is a MATLAB 7.3 file. Save it again with save(..., '-v7').")
    if version != _VERSION_5:
        raise ValueError("it does not start as a MATLAB 5 file does.")
    found: list[str] = []
    for kind, payload in _elements(content[_HEADER_BYTES:]):
        matrix = _inflated(payload, file) if kind == _COMPRESSED_TYPE else payload
        parts = _elements(matrix)
        _, _, (_, name_bytes) = next(parts), next(parts), next(parts)
        name = str(name_bytes, "latin-1")
        wanted = not found if names is None else name in names
        if wanted:
            _check_matrix(matrix)
            found.append(name)
    return found


def _inflated(payload: memoryview, file: File) -> memoryview:
    """The payload of the matrix inside a compressed element."""
    _, size_bytes = struct.unpack("<II", zlib.decompressobj().decompress(payload[:1024], 8))
    check_limit(f"Bytes of an array in {file}", size_bytes, MAX_ARRAY_BYTES)
    inflater, inflated, step = zlib.decompressobj(), bytearray(), 2**16
    for start in range(0, len(payload), step):
        inflated += inflater.decompress(payload[start : start + step])
        if len(inflated) > size_bytes + 16:
            raise ValueError("an array inflates past its stated size.")
    return next(_elements(memoryview(inflated)))[1]


def _elements(content: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type code and the payload of each element in `content`."""
    offset, end = 0, len(content)
    while offset + 8 <= end:
        kind, size = struct.unpack_from("<II", content, offset)
        offset += 8
        if kind >> 16:  # A payload of up to four bytes takes the place of the length.
            yield kind & 0xFFFF, content[offset - 4 : offset][: kind >> 16]
        elif offset + size <= end:
            yield kind, content[offset : offset + size]
            offset += size if kind == _COMPRESSED_TYPE else size + -size % 8
        else:
            raise EOFError("it ends in the middle of an array.")
    if offset < end:
        raise EOFError("it ends in the middle of an array.")


def _check_matrix(matrix: memoryview) -> None:
    """Accept numbers, and cells and structs of them, that are no larger than their bytes allow."""
    if not matrix:
        return
    (_, flags), (_, shape), _, *parts = _elements(matrix)
    values = math.prod(shape.cast("i"))
    if flags[0] in _NUMBER_CLASSES:
        sound = len(parts) == 1 + bool(flags[1] & _COMPLEX_FLAG)
        sound = sound and all(kind in _NUMBER_TYPES for kind, _ in parts)
    elif flags[0] in (_CELL_CLASS, _STRUCT_CLASS):
        members = parts if flags[0] == _CELL_CLASS else parts[2:]  # After the fields' names.
        sound = values <= len(members) and all(kind == _MATRIX_TYPE for kind, _ in members)
        for _, member in members:
            _check_matrix(member)
    else:
        raise ValueError("it holds text or an object where numbers belong.")
    if not (sound and len(flags) == 8 and 0 <= values <= len(matrix)):
        raise ValueError(f"an array of shape {tuple(shape.cast('i'))} does not match its content.")
