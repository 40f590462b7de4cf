"""A column's values in one Arrow array, and what kind they are."""

import pyarrow as pa

_TEXT_KINDS = {kind.id for kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary(), pa.null())}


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
