"""Float32 arithmetic written so that loops over it compile to vector instructions.

LLVM vectorises neither a float minimum nor a call to exp or log. It does vectorise an integer
minimum and a polynomial. Numba widens int32 arithmetic, hence the casts back.
"""

import numpy as np

from beamcli.kernels.compiler import kernel, summing_kernel
from beamcli.kernels.random import Stream

LARGEST_KEY = np.int32(2**31 - 1)
LOG_PER_DB = np.float32(np.log(10) / 10)
DB_PER_LOG = np.float32(10 / np.log(10))

_LOG_2 = np.float32(np.log(2))
_ROOT_HALF_BITS = np.float32(np.sqrt(0.5)).view(np.int32)


@kernel
def bits_of(value: np.float32) -> np.int32:
    """Return a float32's bits as an int32. For floats of 0 or more, this preserves their order."""
    return np.float32(value).view(np.int32)


@kernel
def order_key(value: np.float32) -> np.int32:
    """An integer key for a float32 of either sign, so that a larger value has a larger key."""
    bits = bits_of(value)
    return np.int32(bits ^ (np.int32(bits >> 31) & LARGEST_KEY))


@kernel
def first_with_bits(values: np.ndarray, bits: np.int32) -> int:
    """The lowest index whose float32 value has the given bit pattern."""
    # A loop that returns early is not vectorised, so this finds the match farthest from the end.
    from_end, left = np.int32(1), np.int32(len(values))
    for index in range(len(values)):
        from_end = max(from_end, left if bits_of(values[index]) == bits else np.int32(0))
        left = np.int32(left - 1)
    return len(values) - int(from_end)


@kernel
def largest(values: np.ndarray) -> np.float32:
    """The maximum of float32 `values`."""
    key = np.int32(-LARGEST_KEY)
    for index in range(len(values)):
        key = max(key, order_key(values[index]))
    # The map from bits to keys is its own inverse.
    return np.int32(order_key(np.int32(key).view(np.float32))).view(np.float32)


@summing_kernel
def total(values: np.ndarray) -> float:
    """The sum of `values`, added in their own precision and in whichever order is quickest."""
    result = values.dtype.type(0)
    for index in range(len(values)):
        result += values[index]
    return result


@kernel
def add_scaled(target: np.ndarray, factor: float | np.float32, source: np.ndarray) -> None:
    """target += factor * source, in the target's precision and with no temporary array."""
    rounded = target.dtype.type
    for index in range(len(target)):
        target[index] += rounded(factor) * rounded(source[index])


@kernel
def argmax(values: np.ndarray) -> int:
    """The index of the largest float32 value; ties go to the lowest."""
    return first_with_bits(values, bits_of(largest(values)))


@kernel
def argmax_and_ties(values: np.ndarray) -> tuple[int, int]:
    """Return the lowest index of the largest float32 value, and how many entries equal it."""
    top, ties = largest(values), np.int32(0)
    from_end, left = np.int32(0), np.int32(len(values))
    for index in range(len(values)):
        tied = values[index] == top
        ties = np.int32(ties + tied)
        from_end = max(from_end, left if tied else np.int32(0))
        left = np.int32(left - 1)
    if not ties:  # The largest value is NaN.
        return first_with_bits(values, bits_of(top)), 1
    return len(values) - int(from_end), int(ties)


@kernel
def random_argmax(values: np.ndarray, random: Stream) -> int:
    """Return the index of the largest float32 value, with ties broken uniformly at random."""
    first, ties = argmax_and_ties(values)
    if ties > 1:
        top, skip = values[first], random.below(ties)
        for index in range(len(values)):
            skip -= values[index] == top
            if skip < 0:
                return index
    return first


@kernel
def fast_exp(value: np.float32) -> np.float32:
    """Return exp(value) with a relative error under 1e-5. `value` is clipped to [-80, 80]."""
    value = min(max(np.float32(value), np.float32(-80)), np.float32(80))
    exponent = np.int32(value * (np.float32(1) / _LOG_2) + np.float32(127.5))
    rest = value - (np.float32(exponent) - np.float32(127)) * _LOG_2
    series = np.float32(1 / 24) + rest * np.float32(1 / 120)
    series = np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * series)
    series = np.float32(1) + rest * (np.float32(1) + rest * series)
    return series * np.int32(exponent << 23).view(np.float32)


@kernel
def fast_log(value: np.float32) -> np.float32:
    """Return ln(value) within 1e-5, and exactly 0 at 1. `value` must be positive, not subnormal."""
    bits = bits_of(value)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - np.int32(exponent << 23)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * np.float32(2 / 5))
    return np.float32(exponent) * _LOG_2 + ratio * series
