"""The least and the greatest of a column's values."""

import struct
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def extremes(values: pa.Array) -> tuple[Any, Any]:
    """As Python values, or None if there are none. NaN is skipped unless there is nothing else."""
    if values.type == pa.float64() and values.null_count < len(values):
        low, high = _by_bits(values)
        if low == low and high == high:
            return low, high
    return _min_max(values)


def _by_bits(floats: pa.Array) -> tuple[float, ...]:
    """Arrow compares integers eight times as fast as floats. Any NaN comes out as one of the two.

    Read as integers, floats of one sign are in order of magnitude.
    """
    low, high = _min_max(floats.view(pa.int64()))
    if high < 0:
        low, high = high, low
    elif low < 0:
        low = _min_max(floats.view(pa.uint64()))[1] - (1 << 64)
    return struct.unpack("2d", struct.pack("2q", low, high))


def _min_max(values: pa.Array) -> tuple[Any, Any]:
    # The wrapper pc.min_max takes longer than the kernel does on a few thousand values.
    found = pc.call_function("min_max", [values])
    return found[0].as_py(), found[1].as_py()
