"""Column types by name, and the Arrow type that holds each."""

import re

import pyarrow as pa

from accel.error import DatasetUsageError
from accel.names import suggestion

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


def arrow_type(name: str) -> pa.DataType:
    if name in _ARROW_TYPES:
        return _ARROW_TYPES[name]
    if found := _DECIMAL.fullmatch(name):
        precision, scale = int(found[1]), int(found[2])
        if not (0 < precision <= _MOST_DIGITS and scale <= precision):
            raise DatasetUsageError(f"{name}: a decimal has 1 to {_MOST_DIGITS} digits, its fraction included.")
        return pa.decimal128(precision, scale)
    raise DatasetUsageError(f"There is no column type {name!r}.{suggestion(name, [*_ARROW_TYPES, 'decimal(P,S)'])}")


def type_name(data_type: pa.DataType) -> str:
    if pa.types.is_decimal128(data_type):
        return f"decimal({data_type.precision},{data_type.scale})"
    for name, candidate in _ARROW_TYPES.items():
        if candidate == data_type:
            return name
    raise DatasetUsageError(f"A column cannot hold the Arrow type {data_type}. Cast it first.")
