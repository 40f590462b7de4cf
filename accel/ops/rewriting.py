"""What the methods that move rows share: reading with progress, and dealing rows out to slices or by value."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa

from accel.base.errors import DatasetUsageError
from accel.base.names import find_column
from accel.base.parallel import ordered_map
from accel.datasets.combining import Columns, rows_in, split, stacked
from accel.datasets.cutting import PART_BYTES, gathered, recut, scale_for, split_by
from accel.datasets.manifest import DEFAULT, Manifest, pack_columns, unpack_columns
from accel.datasets.origins import Origin
from accel.datasets.parts import Part, columns_over
from accel.datasets.rows import Piece, StoredRows, batches
from accel.datasets.slicing import slice_of
from accel.ops.chains import RowCounter
from accel.runtime.running_job import RunningJob

Split = Callable[[pa.Table], Iterable[tuple[Any, pa.Table]]]

# The bytes that one thread partitions at a time.
_MOST_HASHED = 64 << 20


def comparable(rows: StoredRows, typed: str, purpose: str) -> str:
    """The column that a user means, which must store equal values alike."""
    name = rows.name(typed)
    if (kind := rows.types[name]) in ("json", "pickle"):
        raise DatasetUsageError(f"Cannot {purpose} {name!r}, which is a {kind} column.", remedy="Choose another.")
    return name


def manifest_of(rows: StoredRows, shares: Sequence[Columns], hashlabel: str | None = None, **fields: Any) -> Manifest:
    """For `rows` after they have been moved into `shares`. With a hashlabel, each share is a slice."""
    sizes = list(map(rows_in, shares))
    moved = StoredRows(rows.store, stacked(shares, rows.columns), sum(sizes), Origin(rows.origin.filename))
    return moved.manifest(**{"hashlabel": hashlabel, "slice_rows": None if hashlabel is None else sizes} | fields)


def columns_of(parts: Iterable[Part], like: Columns) -> Columns:
    return columns_over(parts, {column.name: column.type for column in like})


class Rewriter(RowCounter):
    """Reads and writes stored columns for a job, and counts the rows that it reads."""

    def counted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            self.count(table.num_rows)
            yield table

    def read(self, share: Columns) -> Iterator[pa.Table]:
        return self.counted(StoredRows.over(self.job.store, share).tables())

    def memoise(self, step: str, inputs: Any, compute: Callable[[], Iterable[Columns]]) -> list[Columns]:
        packed = self.job.memoise(step, inputs, lambda: [pack_columns(share) for share in compute()])
        return [unpack_columns(share) for share in packed]

    def deal(self, tables: Iterable[pa.Table], split: Split) -> dict[Any, list[Part]]:
        """For each label that `split` gives to rows, parts with those rows in their order."""
        dealt: dict[Any, list[Part]] = {}
        for written in ordered_map(lambda table: self._written(table, split), tables):
            for label, part in written:
                dealt.setdefault(label, []).append(part)
        return dealt

    def _written(self, table: pa.Table, split: Split) -> list[tuple[Any, Part]]:
        return [(label, self.job.write_part(part)) for label, rows in split(table) for part in _as_parts(rows)]

    def partition(self, rows: StoredRows, hashlabel: str, *, memoise: bool = True) -> list[Columns]:
        """A share for each slice. Links that are partitioned so already are not read, and the others go by piece.

        Pass `memoise=False` if the shares will not end up in a dataset.
        """
        slices, like = self.job.store.slices, rows.columns

        def as_it_is(link: StoredRows) -> list[Columns] | None:
            sizes = link.slice_rows or ()
            return split(link.columns, sizes) if link.hashlabel == hashlabel and len(sizes) == slices else None

        def by_slice(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
            return ((sliceno.as_py(), rows) for sliceno, rows in split_by(table, slice_of(table[hashlabel], slices)))

        # Enough for most of a part in each slice.
        size = min(slices * PART_BYTES * scale_for(len(like)) * 2 // 3, _MOST_HASHED)
        done: list[list[Columns] | None] = []
        work: list[Sequence[Piece]] = []
        for is_placed, run in groupby(((link, as_it_is(link)) for link in rows.links), lambda link: bool(link[1])):
            if is_placed:
                done += (shares for _, shares in run)
            else:
                found = list(batches([piece for link, _ in run for piece in link.pieces()], size // 8))
                done += [None] * len(found)
                work += found

        def hashed(index: int) -> list[Any]:
            dealt: list[list[Part]] = [[] for _ in range(slices)]
            for table in gathered((piece.needed.read() for piece in work[index]), size):
                for sliceno, part in self._written(table, by_slice):
                    dealt[sliceno].append(part)
            return [pack_columns(columns_of(parts, like)) for parts in dealt]

        contents = [[hashlabel, slices, *(piece.content for piece in batch)] for batch in work]
        if memoise and work:
            computed = iter(self.job.memoise_each("partition", contents, hashed))
        else:
            computed = ordered_map(hashed, range(len(work)))
        whole = [shares or list(map(unpack_columns, next(computed))) for shares in done]
        return [stacked([shares[sliceno] for shares in whole], like) for sliceno in range(slices)]


def add_partitioned(
    job: RunningJob, rows: StoredRows, hashlabel: str, previous: Any, *, chain_slices: bool, **fields: Any
) -> None:
    """Finish the job's dataset or, with `chain_slices`, a chain with one dataset for each slice."""
    hashlabel = comparable(rows, hashlabel, "partition on")
    slices = Rewriter(job, rows.count).partition(rows, hashlabel)
    if not chain_slices:
        job.add_dataset(manifest_of(rows, slices, hashlabel, **fields), previous=previous)
        return
    nothing = stacked([], rows.columns)
    for sliceno in range(len(slices)):
        alone = [share if other == sliceno else nothing for other, share in enumerate(slices)]
        name = DEFAULT if sliceno == len(slices) - 1 else str(sliceno)
        previous = job.add_dataset(manifest_of(rows, alone, hashlabel, **fields), name, previous=previous)


def add_partitioned_like(
    job: RunningJob, made: StoredRows, source: StoredRows, previous: Any, *, changed: Iterable[str] = ()
) -> None:
    """Finish a dataset `made` from `source`. It is partitioned as that is, unless that column `changed`."""
    replaced = {find_column(name, made.types) for name in changed}
    if source.hashlabel is None or source.hashlabel in replaced or source.hashlabel == made.hashlabel:
        job.add_dataset(made.manifest(), previous=previous)
    else:
        add_partitioned(job, made, source.hashlabel, previous, chain_slices=False)


def _as_parts(table: pa.Table) -> Iterable[pa.Table]:
    """One large part is better than a full one and a crumb."""
    return recut([table]) if table.nbytes > 2 * PART_BYTES * scale_for(table.num_columns) else [table]
