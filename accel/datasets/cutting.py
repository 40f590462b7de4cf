"""Reshaping a stream of rows: into parts, into tables that fit in memory, and by value."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import Item
from accel.datasets.types import contiguous

PART_BYTES = 8 << 20
_MOST_ROWS = 1 << 18
_COLUMNS_PER_STEP = 100
_MOST_STEPS = 4


def scale_for(columns: int) -> int:
    """How many times the usual bytes to handle at once. Each column has a fixed cost, which few rows do not repay."""
    return min(columns // _COLUMNS_PER_STEP + 1, _MOST_STEPS)


class Cutter:
    """The cuts follow from the rows alone, not from how they were batched, so equal rows give equal parts."""

    def __init__(self) -> None:
        self._pending: list[pa.Table] = []
        self._rows = 0
        self._bytes = 0

    def add(self, table: pa.Table | pa.RecordBatch) -> Iterator[pa.Table]:
        """Yields the parts that these rows complete. All tables must have one schema."""
        rest = pa.table(table)
        most_bytes = PART_BYTES * scale_for(rest.num_columns)
        while rest.num_rows:
            window = rest.slice(0, _MOST_ROWS - self._rows)
            count, size = _rows_within(window, most_bytes - self._bytes)
            self._pending.append(rest.slice(0, count))
            self._rows += count
            self._bytes += size
            rest = rest.slice(count)
            if self._bytes >= most_bytes or self._rows == _MOST_ROWS:
                yield from self.flush()

    def flush(self) -> Iterator[pa.Table]:
        pending, self._pending, self._rows, self._bytes = self._pending, [], 0, 0
        if pending:
            yield pa.concat_tables(pending)


def recut(tables: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[pa.Table]:
    cutter = Cutter()
    for table in tables:
        yield from cutter.add(table)
    yield from cutter.flush()


def _rows_within(table: pa.Table, room: int) -> tuple[int, int]:
    """How many rows it takes to fill `room` bytes, or all of them, and their size."""
    width = 8 * table.num_columns
    table = table.slice(0, room // (width or 1) + 1)
    lengths = [pc.binary_length(values) for values in table.columns if values.type in (pa.string(), pa.binary())]
    total = width * table.num_rows + sum(pc.sum(values).as_py() or 0 for values in lengths)
    if total < room:
        return table.num_rows, total
    sizes = pa.repeat(width, table.num_rows)
    for values in lengths:
        sizes = pc.add(sizes, values.fill_null(0))
    running = pc.cumulative_sum(sizes)
    last = pc.index(pc.greater_equal(running, room), True).as_py()
    return last + 1, running[last].as_py()


def grouped(items: Iterable[Item], size_of: Callable[[Item], int], size: int) -> Iterator[list[Item]]:
    """Consecutive items, in lists that end as soon as they reach `size`."""
    group: list[Item] = []
    held = 0
    for item in items:
        group.append(item)
        held += size_of(item)
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def gathered(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of about `size` bytes, or more where one table already has more."""
    return map(pa.concat_tables, grouped(filter(len, tables), lambda table: table.nbytes, size))


def split_by(table: pa.Table, values: pa.Array | pa.ChunkedArray) -> Iterator[tuple[pa.Scalar, pa.Table]]:
    """Each distinct value, null too, with its rows in their order. Values come as they first appear."""
    encoded = contiguous(values).dictionary_encode(null_encoding="encode")
    ordered = table.take(pc.sort_indices(encoded.indices)) if len(encoded.dictionary) > 1 else table
    start = 0
    for value, count in zip(encoded.dictionary, pc.value_counts(encoded.indices).field(1).to_pylist(), strict=True):
        yield value, ordered.slice(start, count)
        start += count
