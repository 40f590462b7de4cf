"""What every reader gives: a file's rows in batches, each row with its line, and the lines that are not rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

Result = TypeVar("Result")
Progress = Callable[[int, int, str], object]

ASIDE = pa.schema({"lineno": pa.int64(), "data": pa.string(), "reason": pa.string()})
NOTHING_ASIDE = ASIDE.empty_table()


@dataclass(frozen=True)
class Batch:
    """`lines` has the line on which each row starts, counted from 1, where the format has lines.

    `skipped` holds what is not data, such as titles, and `bad` the rows that cannot be read.
    """

    table: pa.Table
    lines: pa.Array | None = None
    skipped: pa.Table = field(default_factory=lambda: NOTHING_ASIDE)
    bad: pa.Table = field(default_factory=lambda: NOTHING_ASIDE)

    def without(self, lines: pa.Array) -> "Batch":
        """Less the rows that start on these lines."""
        kept = pc.invert(pc.is_in(self.lines, lines))
        return replace(self, table=self.table.filter(kept), lines=pc.filter(self.lines, kept))

    def moved(self, lines: int) -> "Batch":
        """The same, that many lines further down."""
        skipped, bad = (aside.set_column(0, "lineno", pc.add(aside[0], lines)) for aside in (self.skipped, self.bad))
        return Batch(self.table, pc.add(self.lines, lines), skipped, bad)


class Reader(Protocol):
    """An opened file. It holds no descriptor, and can be read again."""

    @property
    def types(self) -> Mapping[str, str]:
        """The name and type of each column."""

    @property
    def details(self) -> Mapping[str, str]:
        """What was inferred, for people. Complete once the file has been read."""

    def map(self, consume: Callable[[Batch], Result], progress: Progress = ...) -> Iterator[Result]:
        """Call `consume` with each batch, on several threads. The results come in file order."""


def no_progress(done: int, total: int, unit: str) -> None:
    pass


def set_aside(rows: Sequence[tuple[int, str, str]]) -> pa.Table:
    """From the line, the text and the reason of each."""
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=ASIDE) if rows else NOTHING_ASIDE


def set_aside_all(lines: pa.Array, texts: pa.Array, reason: str) -> pa.Table:
    return pa.table([lines, texts, pa.repeat(reason, len(lines))], schema=ASIDE)


def empty_rows(columns: Sequence[pa.Array]) -> pa.Array | None:
    """Which rows have no text in any cell. None if there are none."""
    empty = None
    for column in columns:
        blank = pc.invert(pc.binary_length(column).cast(pa.bool_()))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return None
    return empty


def in_line_order(*asides: pa.Table) -> pa.Table:
    filled = [aside for aside in asides if aside.num_rows]
    return pa.concat_tables(filled).sort_by("lineno") if filled else NOTHING_ASIDE
