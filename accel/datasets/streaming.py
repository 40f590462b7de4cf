"""Datasets as a stream of Arrow batches with one schema."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from accel.datasets.combining import aligned
from accel.datasets.manifest import Column
from accel.datasets.reading import Block, read_all
from accel.datasets.skipping import Range
from accel.datasets.slicing import check_sliceno, slice_blocks
from accel.datasets.types import arrow_type

if TYPE_CHECKING:
    from accel.datasets.dataset import Dataset


def stream(
    links: Sequence["Dataset"],
    sliceno: int | None,
    names: Sequence[str] | None,
    within: Range | None,
    *,
    dictionaries: bool,
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Mistakes in the arguments are raised here, before any row is read."""
    if not links:
        return pa.schema([]), iter(())
    if sliceno is not None:
        check_sliceno(sliceno, links[0].store.slices)
    columns = aligned(links, names)
    schema = pa.schema((column.name, _batch_type(column, dictionaries)) for column in columns[0])
    if within:
        columns = [own + key for own, key in zip(columns, aligned(links, [within.column]), strict=True)]

    def read(block: Block) -> pa.Table:
        table = block.read(keep_dictionaries=dictionaries)
        table = within.rows_of(table) if within else table
        if not dictionaries:
            return table
        pairs = zip(table.columns, schema.types, strict=True)
        return pa.table([own if own.type == kind else own.dictionary_encode() for own, kind in pairs], schema=schema)

    pieces = (block for link, own in zip(links, columns, strict=True) for block in _blocks(link, own, sliceno, within))
    # Slices already keep the cores busy.
    tables = read_all(list(pieces), read) if sliceno is None else map(read, pieces)
    return schema, (batch for table in tables for batch in table.to_batches() if batch.num_rows)


def _batch_type(column: Column, dictionaries: bool) -> pa.DataType:
    kind = arrow_type(column.type)
    return pa.dictionary(pa.int32(), kind) if dictionaries and kind in (pa.string(), pa.binary()) else kind


def _blocks(link: "Dataset", columns: Sequence[Column], sliceno: int | None, within: Range | None) -> list[Block]:
    if within and not within.touches(columns[-1]):
        return []
    return [block for block in slice_blocks(link, columns, sliceno) if not within or within.touches_run(block.runs[-1])]
