"""Column types by name, the Arrow type that holds each, and the plain questions about an array of a column's values."""

import re
import struct
from typing import Any

import pyarrow as pa

from accel.base.errors import DatasetUsageError
from accel.base.names import suggestion

# Where several names share an Arrow type, the first is the one that `type_name` gives.
_ARROW_TYPES = {
    "unicode": pa.string(),
    "ascii": pa.string(),
    "json": pa.string(),
    "bytes": pa.binary(),
    "pickle": pa.binary(),
    "bool": pa.bool_(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": pa.timestamp("us"),
    "datetimetz": pa.timestamp("us", "UTC"),
}
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")
_MOST_DIGITS = 38
_TEXT_KINDS = {kind.id for kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary(), pa.null())}


def arrow_type(name: str) -> pa.DataType:
    if name in _ARROW_TYPES:
        return _ARROW_TYPES[name]
    if found := _DECIMAL.fullmatch(name):
        precision, scale = int(found[1]), int(found[2])
        if not (0 < precision <= _MOST_DIGITS and scale <= precision):
            raise DatasetUsageError(f"{name}: a decimal has 1 to {_MOST_DIGITS} digits, its fraction included.")
        return pa.decimal128(precision, scale)
    raise DatasetUsageError(f"There is no column type {name!r}.{suggestion(name, [*_ARROW_TYPES, 'decimal(P,S)'])}")


def storable(table: pa.Table) -> pa.Table:
    """The same values in the Arrow types that columns have. Nothing is rounded or cut."""
    columns = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        try:
            columns.append(storable_categories(values).cast(storable_type(values.type)))
        except (pa.ArrowInvalid, DatasetUsageError) as error:
            raise DatasetUsageError(f"Column {name!r}: {error}") from None
    return pa.Table.from_arrays(columns, names=table.column_names)


def storable_categories(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Another library's categories as plain values of a column's type. Other values stay as they are."""
    if not pa.types.is_dictionary(values.type):
        return values
    # Arrow cannot decode string views, which Polars has in its categories, so the dictionary is cast first.
    kind = storable_type(values.type)
    return pa.chunked_array([chunk.dictionary.cast(kind).take(chunk.indices) for chunk in values.chunks], kind)


def storable_type(kind: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_dictionary(kind):
        return storable_type(kind.value_type)
    if types.is_null(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_integer(kind):
        return pa.int32() if kind == pa.int32() or kind.bit_width < 32 else pa.int64()
    if types.is_decimal(kind) and kind.precision <= _MOST_DIGITS and 0 <= kind.scale <= kind.precision:
        return pa.decimal128(kind.precision, kind.scale)
    if types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if types.is_date(kind):
        return pa.date32()
    if types.is_time(kind):
        return pa.time64("us")
    return pa.float32() if types.is_float16(kind) else arrow_type(type_name(kind))


def type_name(data_type: pa.DataType) -> str:
    if pa.types.is_decimal128(data_type):
        return f"decimal({data_type.precision},{data_type.scale})"
    for name, candidate in _ARROW_TYPES.items():
        if candidate == data_type:
            return name
    raise DatasetUsageError(f"A column cannot hold the Arrow type {data_type}. Cast it first.")


def contiguous(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Copies only if there are several chunks."""
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def value_type(values: pa.Array | pa.ChunkedArray) -> pa.DataType:
    return values.type.value_type if pa.types.is_dictionary(values.type) else values.type


def is_text(kind: pa.DataType) -> bool:
    """Bytes count too, and so do nulls of no type."""
    return kind.id in _TEXT_KINDS


def without_dictionary(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return contiguous(values.cast(value_type(values)) if pa.types.is_dictionary(values.type) else values)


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
    import pyarrow.compute as pc  # Reading rows does without it.

    # The wrapper pc.min_max takes longer than the kernel does on a few thousand values.
    found = pc.call_function("min_max", [values])
    return found[0].as_py(), found[1].as_py()
