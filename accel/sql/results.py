"""The values that DuckDB gives, as the columns of a dataset."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import ordered_map
from accel.datasets.cutting import recut
from accel.datasets.manifest import Column
from accel.datasets.parts import Part, columns_over
from accel.sql.connection import SqlError
from accel.sql.infinities import infinities
from accel.sql.result_types import WIDE_INTEGER, WIDE_SQL

_INT64 = range(-(2**63), 2**63)


def stored(
    batches: Iterable[pa.RecordBatch], types: Mapping[str, str], write_part: Callable[[pa.Table], Part]
) -> list[Column]:
    def write(table: pa.Table) -> Part:
        for name, values in zip(types, table.columns, strict=True):
            refuse_infinities(name, values)
        return write_part(pa.Table.from_arrays(list(map(narrowed, table.columns, types.values())), names=list(types)))

    return result_columns(list(ordered_map(write, recut(batches))), types.items())


def refuse_infinities(name: str, values: pa.Array | pa.ChunkedArray) -> None:
    if infinities(values) is not None:
        raise SqlError(f"Column {name!r} has an infinite date, which a dataset cannot hold. Use NULL or a far date.")


def narrowed(values: pa.ChunkedArray, column_type: str) -> pa.ChunkedArray:
    """A part's values, as int64 if they are wide integers that fit."""
    if column_type == WIDE_INTEGER and all(
        bound is None or int(bound) in _INT64 for bound in pc.min_max(values).as_py().values()
    ):
        return values.cast(pa.int64())
    return values


def result_columns(parts: Sequence[Part], types: Iterable[tuple[str, str]]) -> list[Column]:
    """Columns over parts whose values went through `narrowed`."""

    def settled(name: str, column_type: str) -> str:
        if column_type != WIDE_INTEGER:
            return column_type
        # A decimal's bound is a tagged map, and an integer's is itself.
        return WIDE_SQL.lower() if any(isinstance(part[name].low, dict) for part in parts) else "int64"

    return columns_over(parts, {name: settled(name, column_type) for name, column_type in types})
