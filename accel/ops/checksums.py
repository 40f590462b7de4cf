"""Checksums of rows that depend on their values alone, not on parts, column names or the widths of types."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import ordered_map
from accel.convert.texts import as_texts, concatenated, joined
from accel.datasets.arrays import contiguous
from accel.datasets.cutting import recut
from accel.identity.hashing import hash_bytes, hash_record
from accel.sql.sorting import RUN_BYTES, Order, sorted_tables

_HEX_DIGITS = 32


def checksum(tables: Iterable[pa.Table], *, sort_in: str | None, run_bytes: int = RUN_BYTES) -> int:
    """128 bits. With a folder to sort in, the order of the rows does not count."""
    rows = ordered_map(_row_texts, tables)
    if sort_in:
        rows = sorted_tables(rows, Order(["row"]), sort_in, run_bytes=run_bytes)
    digests = [hash_bytes(memoryview(concatenated(contiguous(table["row"]))).cast("B")) for table in recut(rows)]
    return _sum_of(digests)


def combined(sums: Sequence[int]) -> int:
    """The XOR of the sums, except that a repeated one does not cancel itself."""
    total = 0
    seen: dict[int, int] = {}
    for value in sums:
        seen[value] = seen.get(value, 0) + 1
        total ^= value if seen[value] == 1 else _sum_of([value, seen[value]])
    return total


def _sum_of(record: Sequence[object]) -> int:
    return int(hash_record("checksum", record)[:_HEX_DIGITS], 16)


def _row_texts(table: pa.Table) -> pa.Table:
    """A field is its length, a letter for its kind, and its text, so that no two rows can be confused."""
    pieces = []
    for values in map(contiguous, table.columns):
        texts = as_texts(values)
        is_text = values.type in (pa.string(), pa.binary())
        pieces += [
            pc.binary_length(texts).cast(pa.string()),
            pc.if_else(values.is_null(), "n", "t" if is_text else "v"),
        ]
        pieces.append(texts)
    return pa.table({"row": joined(*pieces).view(pa.binary())})
