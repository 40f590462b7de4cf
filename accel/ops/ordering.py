"""Putting a chain's new rows in order by value: sorted, or fanned out into a dataset for each value."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import DatasetUsageError, Setting
from accel.datasets.combining import Columns, stacked
from accel.datasets.cutting import gathered, split_by
from accel.datasets.manifest import Manifest, pack_columns, unpack_columns
from accel.datasets.rows import StoredRows
from accel.datasets.sorting import RUN_BYTES, Order, sorted_tables
from accel.ops.rewriting import Rewriter, columns_of, comparable, manifest_of
from accel.runtime.running_job import RunningJob

_MOST_VALUES = 10_000
# With more values than this, sorting first pays: each would otherwise get a crumb of a part from every table.
_MOST_UNSORTED = 16


def sort_rows(
    job: RunningJob, rows: StoredRows, by: Sequence[str], *, descending: bool, across_slices: bool, trigger: str | None
) -> Manifest:
    """Partitioned rows are sorted within each slice, unless `across_slices`. Slices begin where `trigger` changes."""
    if not by:
        raise DatasetUsageError("There is nothing to sort by. Name a column in 'sort_columns'.")
    order = Order(list(dict.fromkeys(comparable(rows, name, "sort by") for name in by)), descending)
    hashlabel = None if across_slices else rows.hashlabel
    trigger = rows.name(trigger) if trigger else None
    if trigger is not None and hashlabel is not None:
        raise DatasetUsageError(
            f"{rows.origin.owner} is partitioned on {hashlabel!r}, so 'trigger_column' cannot choose its slices.",
            remedy=["Pass ", Setting("sort_across_slices", True), "."],
        )
    total = rows.count
    # Each row counts on its way in, and on its way out.
    rewriter = Rewriter(job, 2 * total)

    def sort() -> Iterator[Columns]:
        for piece in _slices(rewriter, rows, hashlabel):
            tables = sorted_tables(rewriter.read(piece), order, job.scratch_folder())
            yield columns_of(job.write_parts(rewriter.counted(tables)), piece)

    partitioning = None if hashlabel is None else [hashlabel, job.store.slices]
    pieces = rewriter.memoise("sort", [pack_columns(rows.columns), order.columns, descending, partitioning], sort)
    if trigger is None:
        return manifest_of(rows, pieces, hashlabel)
    values = (table[0] for table in rewriter.read([column for column in pieces[0] if column.name == trigger]))
    return manifest_of(rows, pieces, slice_rows=sizes_keeping_runs(values, total, job.store.slices))


def _slices(rewriter: Rewriter, rows: StoredRows, hashlabel: str | None) -> list[Columns]:
    return [rows.columns] if hashlabel is None else rewriter.partition(rows, hashlabel, memoise=False)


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


def fan_out(job: RunningJob, rows: StoredRows, column: str, earlier: Iterable[str]) -> dict[str, Manifest]:
    """For each value of the column, as text, its rows in the other columns. An `earlier` value may have none."""
    column = comparable(rows, column, "fan out on")
    rest = replace(rows, columns=[other for other in rows.columns if other.name != column])
    if not rest.columns:
        raise DatasetUsageError(f"{rows.origin.owner} has no column but {column!r}, so there is nothing to fan out.")
    hashlabel = None if rows.hashlabel == column else rows.hashlabel
    slices = 1 if hashlabel is None else job.store.slices
    inputs = [pack_columns(rows.columns), column, hashlabel, slices]
    packed = job.memoise("fan out", inputs, lambda: _dealt_by_value(job, rows, column, rest.columns, hashlabel))
    found = {name: [unpack_columns(piece) for piece in pieces] for name, pieces in packed.items()}
    nothing = [stacked([], rest.columns)] * slices
    return {name: manifest_of(rest, found.get(name, nothing), hashlabel) for name in sorted({*found, *earlier})}


def _dealt_by_value(
    job: RunningJob, rows: StoredRows, column: str, kept: Columns, hashlabel: str | None
) -> dict[str, Any]:
    """For each name, a packed piece for each slice."""
    rewriter = Rewriter(job, 2 * rows.count)
    names = _names(rewriter.read([key for key in rows.columns if key.name == column]), column)

    def split(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        return ((str(value.as_py()), group) for value, group in split_by(table.drop_columns([column]), table[column]))

    dealt = []
    for piece in _slices(rewriter, rows, hashlabel):
        tables = rewriter.read(piece)
        if len(names) > _MOST_UNSORTED:
            tables = sorted_tables(tables, Order([column]), job.scratch_folder())
        dealt.append(rewriter.deal(gathered(tables, RUN_BYTES), split))
    return {name: [pack_columns(columns_of(parts.get(name, []), kept)) for parts in dealt] for name in names}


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
