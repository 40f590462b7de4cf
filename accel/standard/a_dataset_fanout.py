"""Make a dataset for each value of a column, named after the value, of the other columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from accel.datasets.grouping import split_by
from accel.datasets.manifest import pack_columns, unpack_columns
from accel.datasets.pieces import Piece, rows_in, stacked
from accel.error import DatasetUsageError
from accel.runtime.option_types import OptionString
from accel.runtime.running_job import RunningJob
from accel.standard.rewriting import NewRows, Rewriter, piece_of

options: Any = {
    "column": OptionString,
    "length": -1,  # At most this many of the newest links.
}
datasets: Any = ("source",)
jobs: Any = ("previous",)

MOST_VALUES = 10_000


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
    is_null: dict[str, bool] = {}

    def split(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        # All the names first, so that too many are refused before any is written.
        for value in table[column].unique():
            if is_null.setdefault(str(value.as_py()), not value.is_valid) == value.is_valid:
                raise DatasetUsageError(
                    f"Column {column!r} has both nulls and the text 'None', which would share a dataset. "
                    "Replace one of them first."
                )
            if len(is_null) > MOST_VALUES:
                raise DatasetUsageError(
                    f"Column {column!r} has more than {MOST_VALUES:,} values, too many for a dataset each. "
                    "Use dataset_hashpart or dataset_sort."
                )
        for value, group in split_by(table.drop_columns([column]), table[column]):
            yield str(value.as_py()), group

    rewriter = Rewriter(job, rows_in(rows.columns))
    pieces = [rows.columns] if hashlabel is None else rewriter.partition(rows, hashlabel, memoise=False)
    dealt = [rewriter.deal(piece, split) for piece in pieces]
    return {name: [pack_columns(piece_of(parts.get(name, []), kept)) for parts in dealt] for name in sorted(is_null)}
