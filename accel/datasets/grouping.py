"""Gathering a stream of rows into tables that fit in memory, and splitting those by value."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.arrays import contiguous

Item = TypeVar("Item")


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


def sizes_keeping_runs(values: Iterable[pa.ChunkedArray], rows: int, count: int) -> list[int]:
    """`count` near-equal sizes that add up to `rows`, and never part neighbours with equal values."""
    targets = [rows * number // count for number in range(1, count)]
    edges = [0]
    seen = latest_change = 0
    last: list[pa.Array] = []
    for chunk in values:
        # By code, because NaN and null do not compare equal to themselves.
        overlapping = pa.concat_arrays([*last, *chunk.chunks])
        codes = overlapping.dictionary_encode(null_encoding="encode").indices
        changes = pc.add(pc.indices_nonzero(pc.not_equal(codes[1:], codes[:-1])), seen - len(last) + 1)
        while targets and (index := pc.index(pc.greater_equal(changes, targets[0]), True).as_py()) >= 0:
            before = changes[index - 1].as_py() if index else latest_change
            edges.append(_nearest(targets.pop(0), before, changes[index].as_py()))
        latest_change = changes[-1].as_py() if len(changes) else latest_change
        seen, last = seen + len(chunk), [overlapping[-1:]]
    edges += [_nearest(target, latest_change, rows) for target in targets]
    return [stop - start for start, stop in pairwise([*edges, rows])]


def _nearest(target: int, before: int, after: int) -> int:
    return before if target - before < after - target else after
