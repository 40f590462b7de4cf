"""Counting the rows that two datasets have in common, exactly and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.rows import StoredRows
from accel.datasets.slicing import slice_of
from accel.datasets.spilling import dealt

_BLOCKS_IN_MEMORY = 4
_COUNTS = ["first", "second"]
_HASHES = 2**31 - 1


def shared_rows(both: StoredRows, scratch_folder: Callable[[], str]) -> int:
    """For two links. A row counts as often as both have it, and null equals null."""
    keys = [f"c{place}" for place in range(len(both.columns))]

    def tallied(tables: Iterable[pa.Table]) -> pa.Table:
        groups = pa.concat_tables(tables).group_by(keys, use_threads=False)
        found = groups.aggregate([(name, "sum") for name in _COUNTS])
        return found.rename_columns({f"{name}_sum": name for name in _COUNTS})

    def tallies() -> Iterator[pa.Table]:
        # Block by block already, or one much repeated row could fill the memory.
        for side, link in zip(_COUNTS, both.links, strict=True):
            for table in link.tables():
                counts = [pa.repeat(int(name == side), len(table)) for name in _COUNTS]
                yield tallied([pa.table([*table.columns, *counts], names=keys + _COUNTS)])

    def share_of(table: pa.Table) -> pa.Array:
        hashes = pa.repeat(0, len(table))
        for key in keys:
            hashes = pc.add(pc.multiply(hashes, _HASHES), slice_of(table[key], _HASHES))
        return slice_of(hashes, count)

    count = len(both.blocks()) // _BLOCKS_IN_MEMORY + 1
    shares = (
        [tallies()] if count == 1 else (it.read() for it in dealt(tallies(), share_of, count, scratch_folder()) if it)
    )
    return sum(pc.sum(pc.min_element_wise(*tallied(share).select(_COUNTS).columns)).as_py() for share in shares)
