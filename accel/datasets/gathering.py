"""Neighbouring tiny blocks as one, since each costs as much Python as a large one does."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple, TypeVar

import pyarrow as pa

from accel.datasets.reading import Block

Owner = TypeVar("Owner")

_TINY_ROWS = 500
_MOST_BLOCKS = 128
_MOST_BYTES = 1 << 20


class Gathered(NamedTuple):
    """Stands for a block. `first_row` is that of the first one in it."""

    first_row: int
    rows: int
    table: pa.Table

    def read(self, *, keep_dictionaries: bool = False) -> pa.Table:
        return self.table


def gathered(
    blocks: Iterable[tuple[Owner, Block]], key: Callable[[Owner], object]
) -> Iterator[tuple[Owner, Block | Gathered]]:
    """Blocks whose owners have equal keys must have the same columns. They go under the first one's owner.

    They are read on this thread: others would only fight it for the interpreter.
    """
    for (is_tiny, _), group in groupby(blocks, lambda pair: (pair[1].rows < _TINY_ROWS, key(pair[0]))):
        yield from _joined(group) if is_tiny else group  # noqa: B031 - only one branch runs


def _joined(blocks: Iterator[tuple[Owner, Block]]) -> Iterator[tuple[Owner, Gathered]]:
    for owner, first in blocks:
        tables, rows = [first.read()], first.rows
        size = tables[0].get_total_buffer_size()
        while len(tables) < _MOST_BLOCKS and size < _MOST_BYTES and (following := next(blocks, None)):
            tables.append(following[1].read())
            rows, size = rows + following[1].rows, size + tables[-1].get_total_buffer_size()
        yield owner, Gathered(first.first_row, rows, pa.concat_tables(tables).combine_chunks())
