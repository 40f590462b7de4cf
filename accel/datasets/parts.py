"""Turning Arrow tables into parts, and parts into columns."""

from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa

from accel.datasets import parquet
from accel.datasets.arrays import contiguous
from accel.datasets.extremes import extremes
from accel.datasets.manifest import Column, Run
from accel.identity.hashing import Digest
from accel.identity.values import Encoded, encode

# For each column name, its run in one part.
Part = dict[str, Run]


def write_part(table: pa.Table, stage: Callable[[memoryview], Digest]) -> Part:
    digest = stage(memoryview(parquet.encode(table)).cast("B"))
    return {
        name: Run(digest, name, table.num_rows, values.null_count, *_bounds(values))
        for name, values in zip(table.column_names, table.columns, strict=True)
    }


def columns_over(parts: Iterable[Part], types: Mapping[str, str]) -> list[Column]:
    """The columns named in `types`, made of the parts' rows in order."""
    runs: dict[str, list[Run]] = {name: [] for name in types}
    for part in parts:
        for name in types:
            if part[name].rows:
                runs[name].append(part[name])
    return [Column(name, types[name], runs[name], any(run.nulls for run in runs[name])) for name in types]


def _bounds(values: pa.ChunkedArray) -> tuple[Encoded, Encoded]:
    kind = values.type
    if not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)):
        return None, None
    try:
        low, high = extremes(contiguous(values))
    except (OverflowError, ValueError):
        return None, None  # A year that Python cannot hold.
    return (encode(low), encode(high)) if low == low else (None, None)
