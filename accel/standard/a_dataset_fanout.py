"""Make a dataset for each value of a column, named after the value, of the other columns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from accel.base.errors import DatasetUsageError
from accel.datasets.grouping import gathered, split_by
from accel.datasets.manifest import pack_columns, unpack_columns
from accel.datasets.pieces import Piece, rows_in, stacked
from accel.methods.option_types import OptionString
from accel.ops.rewriting import NewRows, Rewriter, piece_of
from accel.runtime.running_job import RunningJob
from accel.sql.sorting import RUN_BYTES, Order, sorted_tables

options: Any = {
    "column": OptionString,
    "length": -1,  # At most this many of the newest links.
}
datasets: Any = ("source",)
jobs: Any = ("previous",)

_MOST_VALUES = 10_000
# With more values than this, sorting first pays: each would otherwise get a crumb of a part from every table.
_MOST_UNSORTED = 16


def synthesis(job: RunningJob) -> None:
    rows = NewRows.of(datasets.source, jobs.previous, options.length)
    column = rows.comparable(options.column, "fan out on")
    rest = replace(rows, columns=[other for other in rows.columns if other.name != column])
    if not rest.columns:
        raise DatasetUsageError(f"{rows.source.full_id} has no column but {column!r}, so there is nothing to fan out.")
    hashlabel = None if rows.hashlabel == column else rows.hashlabel
    slices = 1 if hashlabel is None else job.store.slices
    inputs = [pack_columns(rows.columns), column, hashlabel, slices]
    packed = job.memoise("fan out", inputs, lambda: _fan_out(job, rows, column, rest.columns, hashlabel))
    found = {name: [unpack_columns(piece) for piece in pieces] for name, pieces in packed.items()}
    earlier = {dataset.name: dataset for dataset in jobs.previous.datasets} if jobs.previous else {}
    nothing = [stacked([], rest.columns)] * slices
    for name in sorted(found.keys() | earlier.keys()):
        job.add_dataset(rest.manifest(found.get(name, nothing), hashlabel), name, previous=earlier.get(name))


def _fan_out(job: RunningJob, rows: NewRows, column: str, kept: Piece, hashlabel: str | None) -> dict[str, Any]:
    """For each name, a packed piece for each slice."""
    rewriter = Rewriter(job, 2 * rows_in(rows.columns))
    names = _names(rewriter.read([key for key in rows.columns if key.name == column]), column)

    def split(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        return ((str(value.as_py()), group) for value, group in split_by(table.drop_columns([column]), table[column]))

    dealt = []
    for piece in [rows.columns] if hashlabel is None else rewriter.partition(rows, hashlabel, memoise=False):
        tables = rewriter.read(piece)
        if len(names) > _MOST_UNSORTED:
            tables = sorted_tables(tables, Order([column]), job.scratch_folder())
        dealt.append(rewriter.deal(gathered(tables, RUN_BYTES), split))
    return {name: [pack_columns(piece_of(parts.get(name, []), kept)) for parts in dealt] for name in names}


def _names(keys: Iterable[pa.Table], column: str) -> list[str]:
    values: set[str | None] = set()
    for table in keys:
        values.update(value if value is None else str(value) for value in table[column].unique().to_pylist())
        if len(values) > _MOST_VALUES:
            raise DatasetUsageError(
                f"Column {column!r} has more than {_MOST_VALUES:,} values, too many for a dataset each. "
                "Use dataset_hashpart or dataset_sort."
            )
    if {None, "None"} <= values:
        raise DatasetUsageError(
            f"Column {column!r} has both nulls and the text 'None', which would share a dataset. Replace one first."
        )
    return sorted(map(str, values))
