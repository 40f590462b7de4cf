"""What the methods that move rows share: reading with progress, and dealing rows out to slices or by value."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Self

import pyarrow as pa

from accel.base.errors import DatasetUsageError
from accel.base.names import find_column, match_column
from accel.base.parallel import ordered_map
from accel.datasets.combining import concatenated
from accel.datasets.combining import split as cut
from accel.datasets.cutting import PART_BYTES, recut, scale_for
from accel.datasets.dataset import Dataset
from accel.datasets.grouping import gathered, grouped, split_by
from accel.datasets.manifest import DEFAULT, Manifest, pack_columns, unpack_columns
from accel.datasets.partitioning import slice_of
from accel.datasets.parts import Part, columns_over
from accel.datasets.pieces import Piece, rows_in, stacked
from accel.datasets.reading import blocks, read_all
from accel.ops.chains import new_links
from accel.ops.counting import RowCounter
from accel.runtime.running_job import RunningJob

Split = Callable[[pa.Table], Iterable[tuple[Any, pa.Table]]]

# The bytes that one thread partitions at a time.
_MOST_HASHED = 64 << 20
# Links with fewer rows are partitioned together. Apart, each would leave a crumb of a part in every slice.
_FEW_ROWS = 1 << 12


@dataclass(frozen=True)
class NewRows:
    """The links that a method has to process, end to end. With no new links, no rows in the source's columns."""

    source: Dataset
    links: Sequence[Dataset]
    columns: Piece

    @classmethod
    def of(cls, source: Any, previous: Any, length: int = -1) -> Self:
        links = new_links(source, previous, length)
        return cls(source, links, concatenated(links) if links else stacked([], source.manifest.columns))

    @property
    def hashlabel(self) -> str | None:
        """The column that all the rows are partitioned on, if there is one."""
        labels = {link.manifest.hashlabel for link in self.links if link.manifest.rows}
        return next(iter(labels), self.source.manifest.hashlabel) if len(labels) < 2 else None

    def name(self, typed: str) -> str:
        return match_column(typed, [column.name for column in self.columns], self.source.full_id)

    def comparable(self, typed: str, purpose: str) -> str:
        """Like `name`, but equal values must be stored alike."""
        name = self.name(typed)
        if (kind := next(column.type for column in self.columns if column.name == name)) in ("json", "pickle"):
            raise DatasetUsageError(f"Cannot {purpose} {name!r}, which is a {kind} column. Choose another.")
        return name

    def manifest(self, pieces: Sequence[Piece], hashlabel: str | None = None, **fields: Any) -> Manifest:
        """The rows of `pieces`. With a hashlabel, each piece is a slice."""
        sizes = [rows_in(piece) for piece in pieces]
        usual: dict[str, Any] = {
            "slice_rows": sizes if hashlabel is not None else None,
            "filename": self.links[0].filename if len(self.links) == 1 else None,
        }
        return Manifest(columns=stacked(pieces, self.columns), rows=sum(sizes), hashlabel=hashlabel, **usual | fields)


class Rewriter(RowCounter):
    """Reads and writes pieces for a job, and counts the rows that it reads."""

    def counted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            self.count(table.num_rows)
            yield table

    def read(self, piece: Piece) -> Iterator[pa.Table]:
        return self.counted(read_all(blocks(self.job.store, piece, 0, rows_in(piece))))

    def memoise(self, step: str, inputs: Any, compute: Callable[[], Iterable[Piece]]) -> list[Piece]:
        packed = self.job.memoise(step, inputs, lambda: [pack_columns(piece) for piece in compute()])
        return [unpack_columns(piece) for piece in packed]

    def deal(self, tables: Iterable[pa.Table], split: Split) -> dict[Any, list[Part]]:
        """For each label that `split` gives to rows, parts with those rows in their order."""

        def write(table: pa.Table) -> list[tuple[Any, Part]]:
            return [(label, self.job.write_part(part)) for label, rows in split(table) for part in _as_parts(rows)]

        dealt: dict[Any, list[Part]] = {}
        for written in ordered_map(write, tables):
            for label, part in written:
                dealt.setdefault(label, []).append(part)
        return dealt

    def partition(self, rows: NewRows, hashlabel: str, *, memoise: bool = True) -> list[Piece]:
        """A piece for each slice. Links that are partitioned so already are not read.

        Pass `memoise=False` if the pieces will not end up in a dataset.
        """
        slices = self.job.store.slices
        by_link = cut(rows.columns, [link.manifest.rows for link in rows.links])
        assert by_link is not None

        def as_it_is(link: Manifest, piece: Piece) -> list[Piece] | None:
            sizes = link.slice_rows or ()
            return cut(piece, sizes) if link.hashlabel == hashlabel and len(sizes) == slices else None

        def hashed(pieces: Sequence[Piece]) -> list[Piece]:
            piece = stacked(pieces, rows.columns)
            compute = partial(self._hashed, piece, hashlabel, slices)
            return (
                self.memoise("partition", [pack_columns(piece), hashlabel, slices], compute) if memoise else compute()
            )

        done: list[list[Piece]] = []
        links = ((piece, as_it_is(link.manifest, piece)) for link, piece in zip(rows.links, by_link, strict=True))
        for is_small, run in groupby(links, lambda link: not link[1] and rows_in(link[0]) < _FEW_ROWS):
            if is_small:
                done += map(hashed, grouped((piece for piece, _ in run), rows_in, 16 * _FEW_ROWS))
            else:
                done += (placed or hashed([piece]) for piece, placed in run)
        return [stacked([pieces[sliceno] for pieces in done], rows.columns) for sliceno in range(slices)]

    def _hashed(self, piece: Piece, hashlabel: str, slices: int) -> list[Piece]:
        def split(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
            return ((sliceno.as_py(), rows) for sliceno, rows in split_by(table, slice_of(table[hashlabel], slices)))

        # Enough for most of a part in each slice.
        size = min(slices * PART_BYTES * scale_for(len(piece)) * 2 // 3, _MOST_HASHED)
        dealt = self.deal(gathered(self.read(piece), size), split)
        return [piece_of(dealt.get(sliceno, []), piece) for sliceno in range(slices)]


def add_partitioned(
    job: RunningJob, rows: NewRows, hashlabel: str, previous: Any, *, chain_slices: bool, **fields: Any
) -> None:
    """Finish the job's dataset or, with `chain_slices`, a chain with one dataset for each slice."""
    hashlabel = rows.comparable(hashlabel, "partition on")
    slices = Rewriter(job, rows_in(rows.columns)).partition(rows, hashlabel)
    if not chain_slices:
        job.add_dataset(rows.manifest(slices, hashlabel, **fields), previous=previous)
        return
    nothing = stacked([], rows.columns)
    for sliceno in range(len(slices)):
        alone = [piece if other == sliceno else nothing for other, piece in enumerate(slices)]
        name = DEFAULT if sliceno == len(slices) - 1 else str(sliceno)
        previous = job.add_dataset(rows.manifest(alone, hashlabel, **fields), name, previous=previous)


def add_partitioned_like(
    job: RunningJob, manifest: Manifest, links: Sequence[Dataset], previous: Any, *, changed: Iterable[str] = ()
) -> None:
    """Finish a dataset made from the rows of `links`. It is partitioned as they are, unless that column `changed`."""
    hashlabel = NewRows(links[-1], links, manifest.columns).hashlabel
    replaced = {find_column(name, manifest.by_name) for name in changed}
    if hashlabel is None or hashlabel in replaced or hashlabel == manifest.hashlabel:
        job.add_dataset(manifest, previous=previous)
        return
    made = Dataset(links[-1])
    made.manifest = manifest
    add_partitioned(job, NewRows(made, [made], manifest.columns), hashlabel, previous, chain_slices=False)


def _as_parts(table: pa.Table) -> Iterable[pa.Table]:
    """One large part is better than a full one and a crumb."""
    return recut([table]) if table.nbytes > 2 * PART_BYTES * scale_for(table.num_columns) else [table]


def piece_of(parts: Iterable[Part], like: Piece) -> Piece:
    return columns_over(parts, {column.name: column.type for column in like})
