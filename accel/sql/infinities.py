"""DuckDB's endless dates, which to Arrow are just the largest numbers."""

import pyarrow as pa
import pyarrow.compute as pc

from accel.convert.texts import as_texts

_DATE_LIMIT = 2**31 - 1
_TIMESTAMP_LIMIT = 2**63 - 1


def infinities(values: pa.Array | pa.ChunkedArray) -> pa.Array | None:
    """Their signs, with 0 elsewhere. None if there are none."""
    is_date = pa.types.is_date32(values.type)
    if not (is_date or pa.types.is_timestamp(values.type)):
        return None
    numbers = values.cast(pa.int32() if is_date else pa.int64())
    endless = pc.greater_equal(pc.abs(numbers), _DATE_LIMIT if is_date else _TIMESTAMP_LIMIT)
    return pc.if_else(endless, pc.sign(numbers), 0) if pc.any(endless).as_py() else None


def with_infinities_spelled(values: pa.Array) -> pa.Array:
    """Text if any is infinite."""
    signs = infinities(values)
    if signs is None:
        return values
    finite = pc.equal(signs, 0)
    endless = pc.if_else(pc.greater(signs, 0), "infinity", "-infinity")
    return pc.if_else(finite, as_texts(pc.if_else(finite, values, None)), endless)
