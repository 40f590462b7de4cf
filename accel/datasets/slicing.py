"""Which slice a value belongs in, and reading one slice, also of rows that were partitioned for another count.

The hash is part of the stored format, so it must never change. A value becomes a 64-bit key: a whole number is
itself, whatever its type; any other number is the bits of its float64; a date or time is its microseconds; text is
the CRC-32 of its UTF-8; None is 0. The key is mixed, and its upper half is scaled to the slice count. So a column
keeps its slices when its type is widened.

Arrow's kernels are imported where they are used: that takes longer than a small dataset takes to read.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from accel.base.errors import DatasetUsageError
from accel.datasets.manifest import Column
from accel.datasets.reading import Block, blocks

if TYPE_CHECKING:
    from accel.datasets.dataset import Dataset

_MULTIPLIER = 0x9E3779B97F4A7C15
_MASK = (1 << 64) - 1
_NAN_KEY = 0x7FF8000000000000
_EPOCH = datetime(1970, 1, 1)


def slice_of(values: pa.Array | pa.ChunkedArray, slices: int) -> pa.Array:
    """Each value's slice, as int32 without nulls."""
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array([slice_of(chunk, slices) for chunk in values.chunks], pa.int32()).combine_chunks()
    kind = values.type
    if not (pa.types.is_primitive(kind) or pa.types.is_dictionary(kind)):
        values = values.dictionary_encode()
    if pa.types.is_dictionary(values.type):
        return _scaled(_keys(values.dictionary), slices).take(values.indices).fill_null(0)
    return _scaled(_keys(values), slices)


def slice_of_value(value: Any, slices: int) -> int:
    """What `slice_of` gives for one Python value."""
    mixed = _key(value) * _MULTIPLIER & _MASK
    mixed = (mixed ^ mixed >> 32) * _MULTIPLIER & _MASK
    return (mixed >> 32) * slices >> 32


def _scaled(keys: pa.Array, slices: int) -> pa.Array:
    import pyarrow.compute as pc

    multiplier, half, count = (pa.scalar(number, pa.uint64()) for number in (_MULTIPLIER, 32, slices))
    mixed = pc.multiply(keys.fill_null(0).view(pa.uint64()), multiplier)
    mixed = pc.multiply(pc.bit_wise_xor(mixed, pc.shift_right(mixed, half)), multiplier)
    return pc.shift_right(pc.multiply(pc.shift_right(mixed, half), count), half).cast(pa.int32(), safe=False)


def _keys(values: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    kind, types = values.type, pa.types
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind):
        return values.cast(pa.int64())
    if types.is_floating(kind):
        values = values.cast(pa.float64())
        others = pc.if_else(pc.is_nan(values), _NAN_KEY, values.view(pa.int64()))
        fits = pc.and_(pc.greater_equal(values, -(2.0**63)), pc.less(values, 2.0**63))
        whole = pc.and_(fits, pc.equal(pc.floor(values), values))
        return pc.if_else(whole, values.cast(pa.int64(), safe=False), others)
    if types.is_time(kind):
        return values.cast(pa.time64("us")).view(pa.int64())
    if types.is_date(kind) or types.is_timestamp(kind):
        return values.cast(pa.timestamp("us")).view(pa.int64())
    if types.is_decimal(kind):
        return pa.array(map(_key, values.to_pylist()), pa.int64())
    return pa.array(list(map(zlib.crc32, values.cast(pa.large_binary()).fill_null(b"").to_pylist())), pa.int64())


def _key(value: Any) -> int:
    if isinstance(value, str):
        return zlib.crc32(value.encode())
    if isinstance(value, int | float | Decimal):
        if math.isnan(value):
            return _NAN_KEY
        if -(2**63) <= value < 2**63 and value == int(value):
            return int(value)
        return int(struct.unpack("<q", struct.pack("<d", float(value)))[0])
    if isinstance(value, bytes):
        return zlib.crc32(value)
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value)
    if isinstance(value, datetime):
        return (value - (_EPOCH.replace(tzinfo=UTC) if value.tzinfo else _EPOCH)) // timedelta(microseconds=1)
    if isinstance(value, date):
        return _key(datetime.combine(value, time()))
    if value is None:
        return 0
    raise DatasetUsageError(f"A {type(value).__name__} has no slice. Partition on text, a number, a date or a time.")


@dataclass(frozen=True)
class _RehashedBlock(Block):
    """The rows of a stored block that hash to one slice. The stored block has the key as an extra, last column."""

    _stored: Block
    _sliceno: int
    _slices: int

    def read(self, *, keep_dictionaries: bool = False) -> pa.Table:
        import pyarrow.compute as pc

        table = self._stored.read(keep_dictionaries=keep_dictionaries)
        last = table.num_columns - 1
        return table.remove_column(last).filter(pc.equal(slice_of(table.column(last), self._slices), self._sliceno))

    def select(self, indexes: Iterable[int]) -> Block:
        stored = self._stored.select([*indexes, -1])
        return replace(self, runs=stored.runs[:-1], _columns=stored._columns[:-1], _stored=stored)


def slice_blocks(
    dataset: Dataset, columns: Sequence[Column], sliceno: int | None, *, rehash_on: str | None = None
) -> list[Block]:
    """With no `sliceno`, every slice in turn. That depends on the slice count only if rows are placed by hash."""
    store = dataset.store
    if sliceno is not None:
        check_sliceno(sliceno, store.slices)
    key = dataset.hashlabel if rehash_on is None and dataset.needs_rehash else rehash_on
    if key is not None:
        by_slice = _rehashed(dataset, columns, dataset.column(key))
        return [block for found in by_slice for block in found] if sliceno is None else by_slice[sliceno]
    if sliceno is None:
        return blocks(store, columns, 0, dataset.manifest.rows)
    lines = dataset.lines
    start = sum(lines[:sliceno])
    return blocks(store, columns, start, start + lines[sliceno])


def check_sliceno(sliceno: object, slices: int) -> None:
    if not hasattr(sliceno, "__index__") or sliceno not in range(slices):
        raise DatasetUsageError(f"There is no slice {sliceno!r}: they run from 0 to {slices - 1}, and None is all.")


def _rehashed(dataset: Dataset, columns: Sequence[Column], key: Column) -> list[list[Block]]:
    """Each slice's blocks. It reads the key, to count their rows."""
    store, slices, total = dataset.store, dataset.store.slices, dataset.manifest.rows
    stored = blocks(store, [*columns, key], 0, total)
    keys = blocks(store, [key], 0, total, cut_at=[block.first_row for block in stored])
    counts = [_counts(block, slices) for block in keys]
    by_slice: list[list[Block]] = [[] for _ in range(slices)]
    first_row = 0
    for sliceno, found in enumerate(by_slice):
        for block, count in zip(stored, counts, strict=True):
            if rows := count[sliceno]:
                like = block.runs[:-1], (), columns, block._decode
                found.append(_RehashedBlock(first_row, rows, *like, block, sliceno, slices))
                first_row += rows
    return by_slice


def rehashed_lines(dataset: Dataset, key: Column) -> list[int]:
    return [sum(block.rows for block in found) for found in _rehashed(dataset, [], key)]


def _counts(keys: Block, slices: int) -> list[int]:
    counts = [0] * slices
    for found in slice_of(keys.read(keep_dictionaries=True).column(0), slices).value_counts().to_pylist():
        counts[found["values"]] = found["counts"]
    return counts
