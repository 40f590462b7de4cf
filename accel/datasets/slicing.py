"""Reading one slice of a dataset, also where it was partitioned for another slice count."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from accel.base.errors import DatasetUsageError
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column
from accel.datasets.reading import Block, blocks


@dataclass(frozen=True)
class _RehashedBlock(Block):
    """The rows of a stored block that hash to one slice. The stored block has the key as an extra, last column."""

    _stored: Block
    _sliceno: int
    _slices: int

    def read(self, *, keep_dictionaries: bool = False) -> pa.Table:
        # Arrow's kernels take longer to import than a small dataset takes to read.
        import pyarrow.compute as pc

        from accel.datasets.partitioning import slice_of

        table = self._stored.read(keep_dictionaries=keep_dictionaries)
        last = table.num_columns - 1
        return table.remove_column(last).filter(pc.equal(slice_of(table.column(last), self._slices), self._sliceno))

    def select(self, indexes: Iterable[int]) -> Block:
        stored = self._stored.select([*indexes, -1])
        return replace(self, runs=stored.runs[:-1], _stored=stored)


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
                found.append(
                    _RehashedBlock(first_row, rows, block.runs[:-1], (), (), block._decode, block, sliceno, slices)
                )
                first_row += rows
    return by_slice


def rehashed_lines(dataset: Dataset, key: Column) -> list[int]:
    return [sum(block.rows for block in found) for found in _rehashed(dataset, [], key)]


def _counts(keys: Block, slices: int) -> list[int]:
    from accel.datasets.partitioning import slice_of

    counts = [0] * slices
    for found in slice_of(keys.read(keep_dictionaries=True).column(0), slices).value_counts().to_pylist():
        counts[found["values"]] = found["counts"]
    return counts
