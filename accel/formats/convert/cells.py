"""A column's text, reduced to what has to be looked at: its distinct, filled cells, and their shapes.

A shape is a cell with every digit turned into 9. A million dates or prices have a handful of shapes, so Python
can study each shape while Arrow handles the rows.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.arrays import contiguous
from accel.datasets.extremes import extremes

_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_BLANKS = b" \t\n\r\v\f"
_REPEAT_SAMPLE = 512
_SAMPLE = 48
# With more shapes than this, RE2 sifts them before Python sees any.
_FEW_SHAPES = 64
# No number or date is longer.
_LONGEST = 400
_ZERO = pa.scalar(0, pa.int32())
SPACE = rb"(?:[ \t]|\xc2\xa0|\xe2\x80[\xaf\x89])"


def shape_of(text: bytes) -> bytes:
    return text.translate(_NINES)


def escaped(text: str) -> bytes:
    """A regex for this text that Python and RE2 read alike."""
    return b"".join(b"\\x%02x" % byte for byte in text.encode("utf-8", "replace"))


def whole(number: int) -> pa.Scalar:
    """A kernel takes far longer to guess the type of a Python value than to run on a small array."""
    return pa.scalar(number, pa.int64())


def null_unless(keep: pa.Array, values: pa.Array) -> pa.Array:
    return values if keep.true_count == len(keep) else pc.if_else(keep, values, pa.scalar(None, values.type))


def split_work(
    values: pa.Array, odd: pa.Array, usual: Callable[[pa.Array], pa.Array], careful: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """`careful` for the `odd` values and `usual` for the others, so that a few odd ones do not slow the rest."""
    if not odd.true_count:
        return usual(values)
    odd = odd.fill_null(False)
    return pc.replace_with_mask(usual(null_unless(pc.invert(odd), values)), odd, careful(values.filter(odd)))


def each_distinct(values: pa.Array, function: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """For what no kernel does. Null stays null."""
    coded = values.dictionary_encode()
    return pa.array([function(value) for value in coded.dictionary.to_pylist()], kind).take(coded.indices)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary(), pa.null())


def content(text: pa.Array) -> pa.Buffer:
    """The bytes of all the values, end to end."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return pa.py_buffer(b"")
    ends = memoryview(offsets).cast("B")[: 4 * (text.offset + len(text) + 1)].cast("i")
    return data.slice(ends[text.offset], ends[-1] - ends[text.offset])


def from_lengths(lengths: pa.Array, data: bytes | bytearray) -> pa.Array:
    offsets = pc.cumulative_sum(pa.concat_arrays([pa.array([0], pa.int32()), lengths]))
    return pa.Array.from_buffers(pa.string(), len(lengths), [None, offsets.buffers()[1], pa.py_buffer(data)])


class Text:
    """Cells without nulls. They are typed as strings for the kernels' sake, but may not be valid UTF-8."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def lengths(self) -> pa.Array:
        return pc.binary_length(self.values)

    @cached_property
    def length_range(self) -> tuple[int, int]:
        return extremes(self.lengths)

    @cached_property
    def data(self) -> bytes:
        return bytes(content(self.values).to_pybytes())

    @cached_property
    def width(self) -> int | None:
        """The length of every cell, if they are equally long."""
        shortest, longest = self.length_range
        return longest if shortest == longest else None

    @cached_property
    def sample(self) -> "Text":
        """Cells from all over."""
        if len(self) <= 4 * _SAMPLE:
            return self
        return Text(self.values.take(pa.array(range(0, len(self), len(self) // _SAMPLE), pa.int32())))

    @cached_property
    def shapes(self) -> pa.DictionaryArray:
        nines = shape_of(self.data)
        if self.width and nines == nines[: self.width] * len(self):
            codes = pa.repeat(pa.scalar(0, pa.int32()), len(self))
            return pa.DictionaryArray.from_arrays(codes, pa.array([nines[: self.width]], pa.binary()), safe=False)
        return from_lengths(self.lengths, nines).view(pa.binary()).dictionary_encode()

    @cached_property
    def listed_shapes(self) -> list[bytes]:
        """For a sample only."""
        return [shape for shape in self.shapes.dictionary.to_pylist() if len(shape) <= _LONGEST]

    def matches(self, regex: re.Pattern[bytes]) -> Iterator[tuple[int, re.Match[bytes]]]:
        """The code and the match of each shape that `regex` matches whole."""
        shapes = self.shapes.dictionary
        codes: Sequence[int] = range(len(shapes))
        if len(shapes) > _FEW_SHAPES:
            hits = pc.match_substring_regex(shapes, f"^(?:{regex.pattern.decode('ascii')})$")
            codes, shapes = pc.indices_nonzero(hits).to_pylist(), shapes.filter(hits)
        for code, shape in zip(codes, shapes.to_pylist(), strict=True):
            if len(shape) <= _LONGEST and (found := regex.fullmatch(shape)):
                yield code, found

    def by_shape(self, facts: dict[int, Any], kind: pa.DataType, otherwise: Any = None) -> pa.Array:
        """For each cell, the fact about its shape."""
        listed = [facts.get(code, otherwise) for code in range(max(facts, default=0) + 1)]
        rest = pa.repeat(pa.scalar(otherwise, kind), max(len(self.shapes.dictionary) - len(listed), 0))
        return pa.concat_arrays([pa.array(listed, kind), rest]).take(self.shapes.indices)


@dataclass(frozen=True)
class Cells:
    """`positions` gives each row's place in `text`, or null for an empty row. None: the rows are `text`.

    Taking by positions that have nulls is slow. So where cells are blank, `is_filled` tells the empty rows, and
    `positions` count from 1.
    """

    text: Text
    positions: pa.Array | None
    is_filled: pa.Array | None = None

    @cached_property
    def filled(self) -> int:
        if self.is_filled is not None:
            return int(self.is_filled.true_count)
        return len(self.text) if self.positions is None else len(self.positions) - self.positions.null_count

    def spread(self, values: pa.Array) -> pa.Array:
        """From one value for each of `text` to one for each row."""
        if self.is_filled is None:
            return values if self.positions is None else values.take(self.positions)
        if not len(values):
            return pa.nulls(len(self.is_filled), values.type)
        rows = pa.concat_arrays([values[:1], values]).take(self.positions)
        if (
            rows.null_count
            or self.is_filled.null_count
            or self.is_filled.offset
            or not pa.types.is_primitive(rows.type)
        ):
            return null_unless(self.is_filled, rows)
        return pa.Array.from_buffers(rows.type, len(rows), [self.is_filled.buffers()[1], rows.buffers()[1]])

    def rows_with(self, values: pa.Array) -> int:
        """How many rows get a value that is not null."""
        return self.spread(values.is_valid()).true_count if values.null_count else self.filled


def _may_need_trimming(text: Text) -> bool:
    """Searching the buffer is several times faster than trimming."""
    data = text.data
    if not any(blank in data for blank in _BLANKS):
        return False
    if text.values.null_count or not (width := text.width):
        return True
    edges = data[::width] + data[width - 1 :: width]
    return any(blank in edges for blank in _BLANKS)


def cells_of(values: pa.Array | pa.ChunkedArray, *, verbatim: bool = False) -> Cells:
    """Blank cells count as empty and the others are trimmed, unless `verbatim`. Typed values are spelled out."""
    if not pa.types.is_dictionary(values.type) and len(values) > _REPEAT_SAMPLE and is_text(values.type):
        head = values.slice(0, _REPEAT_SAMPLE)
        if len(head.unique()) * 2 < _REPEAT_SAMPLE:
            values = values.dictionary_encode()
    text, positions = contiguous(values), None
    if pa.types.is_dictionary(text.type):
        text, positions = text.dictionary, text.indices
    if text.type != pa.string():
        text = (text.cast(pa.binary()) if is_text(text.type) else text.cast(pa.string())).view(pa.string())
    cells = Text(text)
    if not verbatim and _may_need_trimming(cells):
        cells = Text(pc.ascii_trim_whitespace(text))
    if not text.null_count and (verbatim or cells.length_range[0] != 0):
        return Cells(cells, positions)
    filled = text.is_valid() if verbatim else pc.greater(cells.lengths, _ZERO)
    filled = filled.fill_null(False) if filled.null_count else filled
    ones = filled.cast(pa.int32())
    places, kept = pc.cumulative_sum(ones), Text(cells.values.filter(filled))
    if positions is None:
        return Cells(kept, places, filled)
    places = pc.multiply(places, ones).take(positions)
    return Cells(kept, places, pc.greater(places, _ZERO))
