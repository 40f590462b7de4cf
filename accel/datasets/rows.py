"""A stream of rows with its column types and its origin, and the one that stored columns give.

rows = StoredRows.of(dataset.chain(), ["fare"])
total = sum(rows.map(lambda piece: pc.sum(piece.table["fare"]).as_py()))
"""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import pyarrow as pa

from accel.base.names import match_column
from accel.base.parallel import ordered_map, unlocked_cached_property
from accel.datasets.combining import Columns, Link, common_hashlabel, joined_columns, rows_in, split, stacked
from accel.datasets.manifest import Manifest, Run
from accel.datasets.origins import Origin, Span
from accel.datasets.reading import Block, Gathered, blocks, gathered, read_all
from accel.datasets.selections import WritePart, selected
from accel.datasets.types import without_dictionary
from accel.identity.hashing import Digest
from accel.store.store import Store

if TYPE_CHECKING:
    from accel.datasets.dataset import Dataset

Result = TypeVar("Result")
# Told how much is done, of how much, and in what unit.
Progress = Callable[[int, int, str], object]

# About so many make a batch at most.
_MOST_PIECES = 32


def no_progress(done: int, total: int, unit: str) -> None:
    pass


class Batch(Protocol):
    """Consecutive rows, few enough to hold in memory."""

    @property
    def table(self) -> pa.Table: ...


class Rows(Protocol):
    """The rows of a file, a database or a dataset. They can be read again and again."""

    @property
    def types(self) -> Mapping[str, str]:
        """The name and type of each column."""

    @property
    def origin(self) -> Origin:
        """What messages call them."""

    def map(self, consume: Callable[[Batch], Result], progress: Progress = ...) -> Iterator[Result]:
        """Call `consume` with each batch, on several threads. The results come in order."""


@dataclass(frozen=True)
class StoredRows:
    """Columns of `count` rows each, whether or not they are a dataset yet. Nothing is read until it is asked for.

    `hashlabel` is the column that each link is partitioned on, and `slice_rows` the slices of a single link.
    With `spans`, only those rows are read. They keep their numbers.
    """

    store: Store
    columns: Columns
    count: int
    origin: Origin = field(default_factory=Origin)
    _: KW_ONLY
    hashlabel: str | None = None
    slice_rows: Sequence[int] | None = None
    caption: str | None = None
    spans: Sequence[Span] | None = None
    # What `joined` made these of. `links` has them with the present columns.
    made_of: Sequence["StoredRows"] = ()

    @classmethod
    def over(cls, store: Store, columns: Columns, origin: Origin | None = None) -> Self:
        return cls(store, columns, rows_in(columns), origin or Origin())

    @classmethod
    def of_link(cls, link: "Dataset") -> Self:
        own = link.manifest
        origin = Origin(own.filename, own.lines, link)
        placing: dict[str, Any] = {"hashlabel": own.hashlabel, "slice_rows": own.slice_rows}
        return cls(link.store, own.columns, own.rows, origin, caption=own.caption, **placing)

    @classmethod
    def of(cls, links: Iterable["Dataset"], names: Sequence[str] | None = None) -> Self:
        return cls.joined(list(map(cls.of_link, links)), names)

    @classmethod
    def joined(cls, links: Sequence[Self], names: Sequence[str] | None = None) -> Self:
        """At least one link, end to end. Missing columns are null, types are widened, and `names` are as typed."""
        columns = joined_columns([Link(link.origin, link.columns, link.count) for link in links], names)
        if len(links) == 1:
            return replace(links[0], columns=columns)
        hashlabel = common_hashlabel([link.hashlabel for link in links if link.count] or [links[-1].hashlabel], columns)
        count, origin = sum(link.count for link in links), Origin(dataset=links[-1].origin.dataset)
        return cls(links[0].store, columns, count, origin, hashlabel=hashlabel, made_of=links)

    @cached_property
    def types(self) -> dict[str, str]:
        return {column.name: column.type for column in self.columns}

    @cached_property
    def links(self) -> Sequence["StoredRows"]:
        """Each link with its own origin and partitioning, and with the columns that the whole has."""
        if not self.made_of:
            return [self]
        shares = split(self.columns, [link.count for link in self.made_of])
        assert shares is not None, "No part lies in two links."
        return [replace(link, columns=share) for link, share in zip(self.made_of, shares, strict=True)]

    def name(self, typed: str) -> str:
        """The column that a user means."""
        return match_column(typed, self.types, self.origin.owner)

    def select(self, names: Iterable[str]) -> Self:
        by_name = {column.name: column for column in self.columns}
        return replace(self, columns=[by_name[name] for name in names])

    def within(self, spans: Sequence[Span]) -> Self:
        return replace(self, spans=spans)

    def emptied(self) -> Self:
        """The same columns with no rows."""
        origin = Origin(dataset=self.origin.dataset)
        return type(self)(self.store, stacked([], self.columns), 0, origin, hashlabel=self.hashlabel)

    def manifest(self, **fields: Any) -> Manifest:
        """For publishing them as a dataset. `fields` replace or add to what the rows know."""
        known: dict[str, Any] = {
            "hashlabel": None if self.slice_rows is None else self.hashlabel,
            "slice_rows": self.slice_rows,
            "filename": self.origin.filename,
            "lines": self.origin.lines,
            "caption": self.caption,
        }
        return Manifest(columns=self.columns, rows=self.count, **known | fields)

    def place(self, row: int) -> str:
        """Such as 'a.csv, line 7, row 6 of dev-2', also for a row of a chain."""
        for link in self.made_of:
            if row < link.count:
                return link.place(row)
            row -= link.count
        return self.origin.full_place(row)

    @property
    def row_spans(self) -> Sequence[Span]:
        return [(0, self.count)] if self.spans is None else self.spans

    def blocks(self, *, cut_at: Sequence[int] = ()) -> list[Block]:
        return [block for span in self.row_spans for block in blocks(self.store, self.columns, *span, cut_at=cut_at)]

    def gathered_blocks(self) -> Iterator[Block | Gathered]:
        """With small neighbours as one."""
        found = ((span, block) for span in self.row_spans for block in blocks(self.store, self.columns, *span))
        return (block for _, block in gathered(found, lambda span: span))

    def tables(self) -> Iterator[pa.Table]:
        """In order, read ahead on every core."""
        return read_all(self.blocks())

    def pieces(self, needed: Collection[str] | None = None) -> Iterator["Piece"]:
        """Only the `needed` columns are sure to be read. A piece's values are freed when the caller lets go of it."""
        cuts = list(set[int]().union(*(column.starts for column in self.columns)))
        first = dict.fromkeys(name for name in self.types if needed is None or name in needed)
        rest = [name for name in self.types if name not in first]
        halves = [self.select(names).blocks(cut_at=cuts) for names in (first, rest)]
        waiting = deque(zip(*halves, strict=True))
        while waiting:
            yield Piece(self.store, self.types, *waiting.popleft())

    def map(
        self,
        consume: Callable[["Piece"], Result],
        progress: Progress = no_progress,
        *,
        needed: Collection[str] | None = None,
        threads: int | None = None,
    ) -> Iterator[Result]:
        def work(piece: Piece) -> tuple[Result, int]:
            return consume(piece), piece.first_row + piece.rows

        for result, end in ordered_map(work, self.pieces(needed), threads=threads):
            progress(end, self.count, "rows")
            yield result


@dataclass(frozen=True)
class Piece:
    """A run of stored rows that lies within one part in every column: the unit of work.

    Its columns are in two blocks: those that the work needs, and the others, which may be lent on without being read.
    """

    store: Store
    types: Mapping[str, str]
    needed: Block
    others: Block

    @property
    def first_row(self) -> int:
        return self.needed.first_row

    @property
    def rows(self) -> int:
        return self.needed.rows

    @property
    def span(self) -> Span:
        """For `StoredRows.within`."""
        return self.first_row, self.first_row + self.rows

    @property
    def content(self) -> Digest:
        """Determines the needed columns' names, types and values, without reading them."""
        return self.needed.content

    @property
    def whole_content(self) -> list[Digest]:
        """The same for all its columns."""
        return [self.needed.content, self.others.content]

    def select(self, names: Collection[str]) -> Self:
        needed, others = (
            block.select(place for place, name in enumerate(block.names) if name in names)
            for block in (self.needed, self.others)
        )
        return replace(self, types={name: self.types[name] for name in names}, needed=needed, others=others)

    @unlocked_cached_property
    def coded(self) -> dict[str, pa.ChunkedArray]:
        """The needed columns, with repetitive text still dictionary encoded."""
        return dict(zip(self.needed.names, self.needed.read(keep_dictionaries=True).columns, strict=True))

    @unlocked_cached_property
    def values(self) -> dict[str, pa.ChunkedArray]:
        """The needed columns."""
        return {name: plain(values) for name, values in self.coded.items()}

    @unlocked_cached_property
    def table(self) -> pa.Table:
        """All the columns."""
        found = self.values | dict(zip(self.others.names, self.others.read().columns, strict=True))
        return pa.Table.from_arrays([found[name] for name in self.types], names=list(self.types))

    @property
    def runs(self) -> dict[str, Run]:
        """Those that its rows lie in."""
        return dict(zip(self.needed.names + self.others.names, (*self.needed.runs, *self.others.runs), strict=True))

    @property
    def stored(self) -> dict[str, Run]:
        """The columns whose rows here are all of a run, so that a result can use them as they are."""
        return {name: run for name, run in self.runs.items() if run.rows == self.rows}

    def kept(self, mask: pa.Array, write_part: WritePart) -> dict[str, Run]:
        """The rows that `mask` picks. As a rule only a selection is written, and no column is read."""
        runs = self.runs
        found = selected(self.store, runs, mask, write_part)
        if len(found) < len(runs):
            found |= write_part(self.table.select([name for name in self.types if name not in found]).filter(mask))
        return found


def batches(pieces: Sequence[Piece], values: int) -> Iterator[Sequence[Piece]]:
    """Neighbours with about so many values together.

    A batch ends with each piece that ranks before all others near it, so a change moves only the ends around it.
    A piece that is much shorter than the one before ranks first, since it is likely the last of its file.
    """
    before = [0, *(piece.rows for piece in pieces)]
    ranks = [(piece.rows > 0.9 * rows, piece.content) for piece, rows in zip(pieces, before, strict=False)]
    ends, start = list(accumulate(piece.rows * max(len(piece.types), 2) for piece in pieces)), 0
    for at, end in enumerate(ends):
        # A change inside a file moves its later pieces anyway, so short batches would gain little there.
        reach = values * (3 if ranks[at][0] else 1) // 2
        # Few rows may still be many bytes, and a batch is held in memory.
        first, last = max(at - _MOST_PIECES // 2, 0), min(at + _MOST_PIECES // 2 + 1, len(ends))
        near = ranks[bisect_left(ends, end - reach, first) : bisect_right(ends, end + reach, hi=last)]
        if ranks[at] == min(near) or at == len(pieces) - 1:
            yield pieces[start : at + 1]
            start = at + 1


def plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([without_dictionary(values)]) if pa.types.is_dictionary(values.type) else values
