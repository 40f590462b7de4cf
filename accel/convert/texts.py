"""Values as the text that is printed and searched.

"Texts" are an Arrow string array without nulls. Those made from bytes need not be valid UTF-8, so they reach
Python only through `python_strings`.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import accumulate
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets import pickles
from accel.datasets.types import contiguous

Values: TypeAlias = pa.Array | pa.ChunkedArray

_CONSTANT_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


def as_texts(values: Values, kind: str = "") -> pa.Array:
    """A null becomes empty. `kind` is the column's type name; only 'pickle' needs it."""
    values = contiguous(values)
    if pa.types.is_dictionary(values.type):
        texts = pc.take(as_texts(values.dictionary, kind), values.indices, boundscheck=False)
    elif kind == "pickle":
        texts = by_distinct(values, lambda distinct: from_python(map(_unpickled, distinct.to_pylist())))
    else:
        texts = _converted(values)
    return pc.coalesce(texts, constant("")) if texts.null_count else texts


def empty_rows(columns: Sequence[pa.Array]) -> pa.Array | None:
    """Which rows have no text in any cell. None if there are none."""
    empty = None
    for column in columns:
        blank = pc.invert(pc.binary_length(column).cast(pa.bool_()))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return None
    return empty


def alphabet(data_type: pa.DataType) -> frozenset[str] | None:
    """Every character that the texts of this type can hold, or None if any can occur."""
    if pa.types.is_boolean(data_type):
        return frozenset("TrueFalse")
    if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type):
        return frozenset("0123456789-.")
    if pa.types.is_floating(data_type):
        return frozenset("0123456789+-.einfa")
    if data_type in (pa.date32(), pa.time64("us"), pa.timestamp("us")):
        return frozenset("0123456789-.: ")
    return None


def offsets_of(texts: pa.Array) -> memoryview:
    """Where each text starts in the array's data buffer, and where the last one ends."""
    return memoryview(texts.buffers()[1]).cast("B")[4 * texts.offset :][: 4 * len(texts) + 4].cast("i")


def concatenated(texts: pa.Array) -> pa.Buffer:
    """All the texts end to end, without a copy."""
    if not len(texts) or texts.buffers()[2] is None:
        return pa.py_buffer(b"")
    offsets = offsets_of(texts)
    return texts.buffers()[2][offsets[0] : offsets[-1]]


def joined(*pieces: pa.Array | str, separator: str = "") -> pa.Array:
    """The pieces of each row end to end."""
    return pc.binary_join_element_wise(*(constant(it) if isinstance(it, str) else it for it in (*pieces, separator)))


def python_strings(texts: pa.Array) -> list[str]:
    return [text.decode("utf-8", "surrogateescape") for text in texts.view(pa.binary()).to_pylist()]


def from_python(strings: Iterable[str]) -> pa.Array:
    """Made from buffers, because `pa.array` imports pandas, which takes longer than a short command does."""
    encoded = [text.encode("utf-8", "surrogateescape") for text in strings]
    offsets = array("i", accumulate(map(len, encoded), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def constant(value: str | float) -> pa.Scalar:
    """For a kernel's argument. A Python value there, like `pa.scalar`, would import pandas too."""
    return from_python([str(value)]).cast(_CONSTANT_TYPES[type(value)])[0]


def by_distinct(values: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`convert(values)`, for a conversion so slow that it should see each value only once."""
    encoded = values.dictionary_encode()
    return convert(encoded.dictionary).take(encoded.indices)


def rewritten(texts: pa.Array, rewrite: Callable[[str], str], *, where: pa.Array | None = None) -> pa.Array:
    """`texts` with a Python function applied to the distinct ones that `where` picks."""
    if where is None:
        return by_distinct(texts, lambda distinct: from_python(map(rewrite, python_strings(distinct))))
    if not where.true_count:
        return texts
    return pc.replace_with_mask(texts, where, rewritten(texts.filter(where), rewrite))


def _converted(values: pa.Array) -> pa.Array:
    kind = values.type
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return values.cast(pa.binary()).view(pa.string())
    if kind == pa.string():
        return values
    if pa.types.is_boolean(kind):
        return pc.if_else(values, constant("True"), constant("False"))
    if pa.types.is_floating(kind):
        # Prices and the like repeat. By their bits, so that the two zeros stay apart.
        bits = values.view(pa.type_for_alias(f"int{kind.bit_width}"))
        return by_distinct(bits, lambda distinct: _float_texts(distinct.view(kind)))
    if pa.types.is_decimal(kind):
        texts = values.cast(pa.string())
        return rewritten(texts, lambda text: f"{Decimal(text):f}", where=pc.match_substring(texts, "E"))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return _clock_texts(values)
    if pa.types.is_nested(kind) or pa.types.is_interval(kind) or pa.types.is_duration(kind):
        return from_python("" if value is None else str(value) for value in values.to_pylist())
    return values.cast(pa.string())


def _float_texts(values: pa.Array) -> pa.Array:
    """Arrow's shortest digits in Python's layout: 3.0 for 3, and no exponent from 1e10 up to 1e16."""
    texts = values.cast(pa.string())
    size = pc.abs(values.cast(pa.float64()))
    whole = pc.equal(pc.floor(size), size)
    large = pc.and_(pc.greater_equal(size, constant(1e10)), pc.less(size, constant(1e16)))
    if (large_whole := pc.and_(large, whole)).true_count:
        texts = pc.if_else(large_whole, values.cast(pa.int64(), safe=False).cast(pa.string()), texts)
    if (bare := pc.and_(whole, pc.less(size, constant(1e16)))).true_count:
        texts = joined(texts, pc.if_else(bare, constant(".0"), constant("")))
    return rewritten(texts, lambda text: repr(float(text)), where=pc.and_not(large, whole))


def _clock_texts(values: pa.Array) -> pa.Array:
    """A fraction of a second is shown only where there is one."""
    kind = values.type
    seconds = pa.time32("s") if pa.types.is_time(kind) else pa.timestamp("s", kind.tz)
    cut = values.cast(seconds, safe=False)
    texts = cut.cast(pa.string())
    has_fraction = pc.not_equal(cut.cast(kind), values)
    return pc.if_else(has_fraction, values.cast(pa.string()), texts) if has_fraction.true_count else texts


def _unpickled(data: bytes) -> str:
    try:
        return str(pickles.loads(data)).encode("utf-8", "backslashreplace").decode()
    except Exception as error:  # Loading runs the code of the object's class, which may be gone.
        return f"<unreadable pickle: {error!r}>"
