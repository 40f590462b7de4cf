"""Taking out of a text file's batches the rows that look like data but are not: a repeated header, and the footer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.readers.batches import Batch, in_line_order, set_aside
from accel.readers.csv.faults import readable
from accel.readers.footers import MOST_ROWS, FooterRules
from accel.readers.headings import Heading, HeadingOptions, Row


@dataclass(frozen=True)
class Trimmer:
    """`read` maps a function over all the file's batches, untrimmed. `separator` joins a skipped row's cells."""

    source: str
    heading: Heading
    options: HeadingOptions
    read: Callable[[Callable[[Batch], Any]], Iterator[Any]]
    separator: str

    def trimmed(self, batch: Batch) -> Batch:
        found = [(row, "header") for row in self._repeated_headers(batch)]
        # A batch does not know whether it is the last. So if one ends as a footer might, the file is read again.
        if any(map(self._rules.may_end_with, _last_rows(batch, 1))):
            found += [(row, self._footer[row.line]) for row in _last_rows(batch, MOST_ROWS) if row.line in self._footer]
        if not found:
            return batch
        aside = set_aside([(row.line, self.separator.join(row.cells), reason) for row, reason in found])
        return replace(batch.without(aside["lineno"]), skipped=in_line_order(batch.skipped, aside))

    def _repeated_headers(self, batch: Batch) -> list[Row]:
        """As where files were joined, each perhaps with its byte-order mark."""
        header, table = self.heading.header, batch.table
        if len(header) != 1 or self.options.label_lines or table.num_columns < 2 or header[0].kinds[1:2] != ["word"]:
            return []
        names = [*header[0].cells[: table.num_columns]]
        alike = pc.equal(table.column(1), pa.scalar(names[1].encode(errors="surrogateescape")))
        if not pc.any(alike).as_py():
            return []
        rows = _rows(table.filter(alike), pc.filter(batch.lines, alike))
        return [row for row in rows if [row.cells[0].removeprefix("\ufeff"), *row.cells[1:]] == names]

    @property
    def _rules(self) -> FooterRules:
        return FooterRules(self.source, self.heading.body, self.options.totals)

    @cached_property
    def _footer(self) -> Mapping[int, str]:
        last: list[Row] = []
        for rows in self.read(partial(_last_rows, count=MOST_ROWS)):
            last = [*last, *rows][-MOST_ROWS:]
        return self._rules.footer(last, lambda places: self.read(partial(_texts, places=places)))


def _texts(batch: Batch, places: Sequence[int]) -> list[pa.ChunkedArray]:
    return [
        pc.replace_substring_regex(column, r"[\x80-\xff]", "").cast(pa.string())
        if column.type == pa.binary()
        else column
        for column in batch.table.select(places).columns
    ]


def _last_rows(batch: Batch, count: int) -> list[Row]:
    assert batch.lines is not None
    start = max(len(batch.lines) - count, 0)
    return _rows(batch.table[start:], batch.lines[start:])


def _rows(table: pa.Table, lines: pa.Array) -> list[Row]:
    columns = (
        [cell if isinstance(cell, str) else readable(cell) for cell in column.to_pylist()] for column in table.columns
    )
    rows = zip(zip(*columns, strict=True), lines.to_pylist(), strict=True)
    return [Row(cells, line, line + "".join(cells).count("\n")) for cells, line in rows]
