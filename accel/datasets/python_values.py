"""An Arrow column's values as Python objects, with no Python code run for each row where that can be avoided."""

import json
import pickle
from array import array
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa

_ARRAY_CODES = {pa.int32(): "i", pa.int64(): "q", pa.float32(): "f", pa.float64(): "d"}
_DECODERS: dict[str, Callable[[Any], Any]] = {"json": json.loads, "pickle": pickle.loads}
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def python_values(values: pa.ChunkedArray, type_name: str) -> Iterable[Any]:
    chunks = [_values(chunk) for chunk in values.chunks if len(chunk)]
    found = chunks[0] if len(chunks) == 1 else chain.from_iterable(chunks)
    # Decoded for each row, even from a dictionary: the caller may change what it gets.
    return _mapped(_DECODERS[type_name], found, values.null_count) if type_name in _DECODERS else found


def _values(values: pa.Array) -> Iterable[Any]:
    kind, nulls = values.type, values.null_count
    if pa.types.is_dictionary(kind):
        if len(values.dictionary) > len(values):
            return _values(values.dictionary_decode())
        distinct = [*_values(values.dictionary), None]
        return map(distinct.__getitem__, _values(values.indices.fill_null(-1) if nulls else values.indices))
    if kind in _ARRAY_CODES and not nulls:
        width = kind.byte_width
        numbers = array(_ARRAY_CODES[kind])
        numbers.frombytes(values.buffers()[1].slice(values.offset * width, len(values) * width))
        return numbers
    # Arrow's own conversion of the types below is five to twenty times slower.
    if pa.types.is_date(kind):
        import pyarrow.compute as pc

        return _mapped(date.fromordinal, _values(pc.add(values.view(pa.int32()), _EPOCH_ORDINAL)), nulls)
    if pa.types.is_timestamp(kind):
        import pyarrow.compute as pc

        texts = values.view(pa.timestamp("us")).cast(pa.string())
        texts = pc.binary_join_element_wise(texts, "Z", "") if kind.tz else texts
        return _mapped(datetime.fromisoformat, texts.to_pylist(), nulls)
    if pa.types.is_time(kind) or pa.types.is_decimal(kind):
        parse = time.fromisoformat if pa.types.is_time(kind) else Decimal
        return _mapped(parse, values.cast(pa.string()).to_pylist(), nulls)
    return list(values.to_pylist())


def _mapped(function: Callable[[Any], Any], values: Iterable[Any], nulls: int) -> Iterable[Any]:
    return (None if value is None else function(value) for value in values) if nulls else map(function, values)
