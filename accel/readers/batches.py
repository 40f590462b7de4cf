"""What every reader gives: a file's rows in batches, each row with its line, and the lines that are not rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import ordered_map
from accel.datasets.cutting import recut
from accel.datasets.origins import Origin
from accel.datasets.rows import Progress, Result, Rows, no_progress
from accel.datasets.types import arrow_type

EMPTY = "empty"
ASIDE = pa.schema({"lineno": pa.int64(), "data": pa.string(), "reason": pa.string()})
NOTHING_ASIDE = ASIDE.empty_table()


@dataclass(frozen=True)
class FileBatch:
    """`lines` has the line on which each row starts, counted from 1, where the format has lines.

    `skipped` holds what is not data, such as titles, and `bad` the rows that cannot be read.
    """

    table: pa.Table
    lines: pa.Array | None = None
    skipped: pa.Table = field(default_factory=lambda: NOTHING_ASIDE)
    bad: pa.Table = field(default_factory=lambda: NOTHING_ASIDE)

    def without(self, lines: pa.Array) -> "FileBatch":
        """Less the rows that start on these lines."""
        kept = pc.invert(pc.is_in(self.lines, lines))
        return replace(self, table=self.table.filter(kept), lines=pc.filter(self.lines, kept))

    def moved(self, lines: int) -> "FileBatch":
        """The same, that many lines further down."""
        skipped, bad = (aside.set_column(0, "lineno", pc.add(aside[0], lines)) for aside in (self.skipped, self.bad))
        return FileBatch(self.table, pc.add(self.lines, lines), skipped, bad)


class Reader(Rows, Protocol):
    """The rows of a file or a database. It holds nothing open."""

    @property
    def details(self) -> Mapping[str, str]:
        """What was inferred, for people. Complete once the rows have been read."""

    def map(self, consume: Callable[[FileBatch], Result], progress: Progress = ...) -> Iterator[Result]: ...


@dataclass(frozen=True, kw_only=True)
class TableReader:
    """The Reader for whatever gives Arrow tables, of any sizes. `rows` is their total, or 0 if it is unknown."""

    origin: Origin
    types: Mapping[str, str]
    tables: Callable[[], Iterable[pa.Table]]
    rows: int = 0
    details: Mapping[str, str] = field(default_factory=dict)
    lines: pa.Array | None = None
    skipped: pa.Table = field(default_factory=lambda: NOTHING_ASIDE)

    def map(self, consume: Callable[[FileBatch], Result], progress: Progress = no_progress) -> Iterator[Result]:
        return ordered_map(consume, self._batches(progress))

    def _batches(self, progress: Progress) -> Iterator[FileBatch]:
        done = 0
        for table in recut(self.tables()):
            lines = None if self.lines is None else self.lines.slice(done, table.num_rows)
            yield FileBatch(table, lines, NOTHING_ASIDE if done else self.skipped)
            progress(done := done + table.num_rows, self.rows, "rows")
        if not done:
            yield FileBatch(schema_of(self.types).empty_table(), self.lines, self.skipped)


def schema_of(types: Mapping[str, str]) -> pa.Schema:
    return pa.schema({name: arrow_type(kind) for name, kind in types.items()})


def readable(data: bytes | bytearray) -> str:
    return data.decode(errors="backslashreplace")


def set_aside(rows: Sequence[tuple[int, str, str]]) -> pa.Table:
    """From the line, the text and the reason of each."""
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=ASIDE) if rows else NOTHING_ASIDE


def set_aside_all(lines: pa.Array, texts: pa.Array, reason: str) -> pa.Table:
    return pa.table([lines, texts, pa.repeat(reason, len(lines))], schema=ASIDE)


def in_line_order(*asides: pa.Table) -> pa.Table:
    filled = [aside for aside in asides if aside.num_rows]
    return pa.concat_tables(filled).sort_by("lineno") if filled else NOTHING_ASIDE
