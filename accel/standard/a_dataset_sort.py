"""Sort a chain's new rows: within each slice if they are hash partitioned, and otherwise as a whole."""

from collections.abc import Iterator
from typing import Any

from accel.base.errors import DatasetUsageError
from accel.datasets.grouping import sizes_keeping_runs
from accel.datasets.manifest import pack_columns
from accel.datasets.pieces import Piece, rows_in
from accel.methods.option_types import OptionEnum, RequiredOption
from accel.ops.rewriting import NewRows, Rewriter, piece_of
from accel.runtime.running_job import RunningJob
from accel.sql.sorting import Order, sorted_tables

options: Any = {
    "sort_columns": RequiredOption([str]),
    "sort_order": OptionEnum("ascending descending")["ascending"],
    "sort_across_slices": False,  # Sort partitioned rows as a whole too. They lose their hashlabel.
    "trigger_column": str,  # Slices begin only where this column's value changes.
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    rows = NewRows.of(datasets.source, datasets.previous)
    if not options.sort_columns:
        raise DatasetUsageError("There is nothing to sort by. Name a column in 'sort_columns'.")
    names = list(dict.fromkeys(rows.comparable(name, "sort by") for name in options.sort_columns))
    order = Order(names, descending=options.sort_order == "descending")
    hashlabel = None if options.sort_across_slices else rows.hashlabel
    trigger = rows.name(options.trigger_column) if options.trigger_column else None
    if trigger is not None and hashlabel is not None:
        raise DatasetUsageError(
            f"{rows.source.full_id} is partitioned on {hashlabel!r}, so 'trigger_column' cannot choose its slices. "
            "Pass sort_across_slices=True."
        )
    total = rows_in(rows.columns)
    # Each row counts on its way in, and on its way out.
    rewriter = Rewriter(job, 2 * total)

    def sort() -> Iterator[Piece]:
        for piece in [rows.columns] if hashlabel is None else rewriter.partition(rows, hashlabel, memoise=False):
            tables = sorted_tables(rewriter.read(piece), order, job.scratch_folder())
            yield piece_of(job.write_parts(rewriter.counted(tables)), piece)

    partitioning = None if hashlabel is None else [hashlabel, job.store.slices]
    pieces = rewriter.memoise("sort", [pack_columns(rows.columns), names, order.descending, partitioning], sort)
    fields = {}
    if trigger is not None:
        values = (table[0] for table in rewriter.read([column for column in pieces[0] if column.name == trigger]))
        fields["slice_rows"] = sizes_keeping_runs(values, total, job.store.slices)
    job.add_dataset(rows.manifest(pieces, hashlabel, **fields), previous=datasets.previous)
