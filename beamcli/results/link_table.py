"""Writing regret.csv: a row for each link, with its scores at the horizon.

The table is not written by pandas or the csv module, since they format one number at a time in
Python and take several times as long. A long table is formatted by a kernel, which is about five
times as fast again, but has to be compiled once.
"""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from beamcli.cores import in_threads
from beamcli.files import spreadsheet_text
from beamcli.kernels.compiler import bulky_kernel, compile_for, kernel
from beamcli.kernels.extensions import JIT

# Some links, as columns by name, and their scores (links, columns).
Part = tuple[Mapping[str, np.ndarray], np.ndarray]

_MOST_CELL_BYTES = 24
_POWERS_OF_TEN = 10.0 ** np.arange(64)
_TEN = np.uint64(10)  # Unsigned division is the quicker.
_COMMA, _MINUS, _PLUS, _POINT, _ZERO, _E, _NEWLINE = b",-+.0e\n"


def write_link_table(
    stream: BinaryIO,
    stations: Sequence[str],
    columns: Sequence[str],
    parts: Iterable[Part],
    is_long: bool,
) -> None:
    """Write the header and the rows. A table that `is_long` is formatted by the kernel.

    Positions have three decimals, scores seven significant digits, and NaN is an empty cell.
    """
    stream.write(",".join(["bs,user,x_m,y_m", *columns]).encode() + b"\n")
    lines_of = partial(_lines, [_text_cell(name).encode() for name in stations], JIT and is_long)
    stream.writelines(in_threads(lines_of, parts) if is_long else map(lines_of, parts))


def _lines(station_names: list[bytes], may_compile: bool, part: Part) -> bytes:
    links, scores = part
    numbers = np.empty((len(scores), 3 + scores.shape[1]))
    numbers[:, 0], numbers[:, 3:] = links["user"], scores
    numbers[:, 1:3] = links["position_m"][:, :2] if "position_m" in links else np.nan
    in_range = not np.isinf(numbers).any() and not (abs(numbers[:, :3]) > 1e15).any()
    format_rows = compiled_rows if may_compile and in_range else formatted_rows
    firsts, texts = np.flatnonzero(np.diff(links["station"], prepend=-1)), []
    for station, rows in zip(links["station"][firsts], np.split(numbers, firsts[1:]), strict=True):
        name = station_names[station]
        texts += [name, format_rows(rows).replace(b"\n", b"\n" + name, len(rows) - 1)]
    return b"".join(texts)


def _text_cell(text: str) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\r\n").writerow([spreadsheet_text(text), ""])
    return stream.getvalue().removesuffix(",\r\n")


def formatted_rows(numbers: np.ndarray) -> bytes:
    """Format rows of (user, x, y, scores...) as CSV lines. Each line starts with a comma."""
    line = b",%d,%.3f,%.3f" + b",%.7g" * (numbers.shape[1] - 3) + b"\n"
    return (line * len(numbers) % tuple(numbers.ravel().tolist())).replace(b"nan", b"")


def compiled_rows(numbers: np.ndarray) -> bytes:
    """The same bytes as `formatted_rows`, for numbers that are not infinite."""
    text = np.empty(numbers.size * _MOST_CELL_BYTES, np.uint8)
    return text[: compile_for(_put_rows, text, numbers)(text, numbers)].tobytes()


# Each of these functions writes into `text` from the index `end` on, and returns the new end.


def _put_rows(text: np.ndarray, numbers: np.ndarray) -> int:
    end = 0
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            value = numbers[row, column]
            end = _put(text, end, _COMMA)
            if math.isnan(value):
                continue
            if math.copysign(1.0, value) < 0:
                end = _put(text, end, _MINUS)
            if column < 3:
                decimals = 3 if column else 0
                digits = np.uint64(np.rint(abs(value) * _POWERS_OF_TEN[decimals]))
                end = _put_decimal(text, end, digits, decimals)
            else:
                end = _put_significant(text, end, abs(value))
        end = _put(text, end, _NEWLINE)
    return end


@kernel
def _put_significant(text: np.ndarray, end: int, value: float) -> int:
    """Write a value of 0 or more as "%.7g" does."""
    if value == 0:
        return _put(text, end, _ZERO)
    exponent = 0  # Most scores are near 1, so counting is quicker than a logarithm.
    while exponent >= 0 and value >= _POWERS_OF_TEN[exponent + 1]:
        exponent += 1
    while exponent <= 0 and value * _POWERS_OF_TEN[-exponent] < 1:
        exponent -= 1
    power = _POWERS_OF_TEN[abs(6 - exponent)]
    digits = np.uint64(np.rint(value * power if exponent <= 6 else value / power))
    if digits == 10**7:  # It was rounded up to the next power of ten.
        digits, exponent = digits // _TEN, exponent + 1
    scientific = not -4 <= exponent < 7
    decimals = 6 if scientific else 6 - exponent
    while decimals > 0 and digits % _TEN == 0:
        digits, decimals = digits // _TEN, decimals - 1
    end = _put_decimal(text, end, digits, decimals)
    if scientific:
        end = _put(text, _put(text, end, _E), _MINUS if exponent < 0 else _PLUS)
        end = _put(text, end, _ZERO + abs(exponent) // 10)
        end = _put(text, end, _ZERO + abs(exponent) % 10)
    return end


@bulky_kernel
def _put_decimal(text: np.ndarray, end: int, digits: np.uint64, decimals: int) -> int:
    """Write digits / 10^decimals with that many decimals, from its last digit to its first."""
    count = decimals + 1
    while digits >= _POWERS_OF_TEN[count]:
        count += 1
    new_end = end + count + (1 if decimals else 0)
    for place in range(new_end - 1, end - 1, -1):
        if decimals and place == new_end - 1 - decimals:
            text[place] = _POINT
        else:
            text[place] = np.uint64(_ZERO) + digits % _TEN
            digits //= _TEN
    return new_end


@kernel
def _put(text: np.ndarray, end: int, character: int) -> int:
    text[end] = character
    return end + 1
