"""Reading one slice of a dataset, also where it was partitioned for another slice count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column
from accel.datasets.partitioning import slice_of
from accel.datasets.reading import Block, blocks
from accel.error import DatasetUsageError


@dataclass(frozen=True)
class _RehashedBlock(Block):
    """The rows of a stored block that hash to one slice. The stored block has the key as an extra, last column."""

    _stored: Block
    _sliceno: int
    _slices: int

    def read(self, *, keep_dictionaries: bool = False) -> pa.Table:
        table = self._stored.read(keep_dictionaries=keep_dictionaries)
        last = table.num_columns - 1
        return table.remove_column(last).filter(pc.equal(slice_of(table.column(last), self._slices), self._sliceno))


def slice_blocks(
    dataset: Dataset, columns: Sequence[Column], sliceno: int | None, *, rehash_on: str | None = None
) -> list[Block]:
    """With no `sliceno`, all rows in their stored order, which does not depend on the slice count."""
    store = dataset.store
    if sliceno is None:
        return blocks(store, columns, 0, dataset.manifest.rows)
    check_sliceno(sliceno, store.slices)
    if key := rehash_on or (dataset.needs_rehash and dataset.hashlabel):
        return _rehashed(dataset, columns, dataset.column(key), sliceno)
    lines = dataset.lines
    start = sum(lines[:sliceno])
    return blocks(store, columns, start, start + lines[sliceno])


def check_sliceno(sliceno: object, slices: int) -> None:
    if type(sliceno) is not int or not 0 <= sliceno < slices:
        raise DatasetUsageError(f"There is no slice {sliceno!r}: they run from 0 to {slices - 1}, and None is all.")


def rehashed_lines(dataset: Dataset, key: Column) -> list[int]:
    counts = [_counts(block, dataset.store.slices) for block in slice_blocks(dataset, [key], None)]
    return [sum(count[sliceno] for count in counts) for sliceno in range(dataset.store.slices)]


def _rehashed(dataset: Dataset, columns: Sequence[Column], key: Column, sliceno: int) -> list[Block]:
    store, slices = dataset.store, dataset.store.slices
    stored = slice_blocks(dataset, [*columns, replace(key, name="")], None)
    keys = blocks(store, [key], 0, dataset.manifest.rows, cut_at=[block.first_row for block in stored])
    counts = [_counts(block, slices) for block in keys]
    first_row = sum(sum(count[:sliceno]) for count in counts)
    found: list[Block] = []
    for block, count in zip(stored, counts, strict=True):
        if rows := count[sliceno]:
            found.append(_RehashedBlock(first_row, rows, block.runs[:-1], (), block._reader, block, sliceno, slices))
            first_row += rows
    return found


def _counts(keys: Block, slices: int) -> list[int]:
    counts = [0] * slices
    for found in slice_of(keys.read(keep_dictionaries=True).column(0), slices).value_counts().to_pylist():
        counts[found["values"]] = found["counts"]
    return counts
