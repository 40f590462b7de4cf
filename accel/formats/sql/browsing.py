"""One page of a dataset's rows as text, after any search, filter and sort."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import pyarrow as pa

from accel.datasets.reading import Block
from accel.datasets.types import arrow_type
from accel.formats.searching import Regex, Search, any_of
from accel.formats.sql.connection import Connection
from accel.formats.sql.expressions import Expression, compile_expression
from accel.formats.sql.views import Source
from accel.formats.texts import as_texts, python_strings
from accel.names import match_column
from accel.parallel import ordered_map


@dataclass(frozen=True, kw_only=True)
class View:
    """`search` is plain text, in any column and any case. `where` is an SQL condition."""

    search: str = ""
    where: str = ""
    sort: str | None = None
    descending: bool = False


@dataclass(frozen=True)
class Page:
    """`numbers` count from 0 in the source. `total` is None if the search stopped before the last match."""

    numbers: Sequence[int]
    rows: Sequence[Sequence[str | None]]
    total: int | None


def page_of(source: Source, view: View, start: int, size: int) -> Page:
    """Without a sort, nothing is read beyond the page. Nulls sort last, and equal values keep their order."""
    if view == View() or not source.columns:
        stop = min(start + size, source.rows)
        shown = replace(source, spans=[(min(start, stop), stop)])
        return _page(source, map(_numbered, shown.blocks()), source.rows)
    with ExitStack() as stack:
        matches = _Matches(source, view, stack)
        if view.sort is None:
            return matches.in_order(start, size)
        place = list(source.types).index(match_column(view.sort, source.types, "The dataset"))
        connection = stack.enter_context(Connection())
        stream = connection.add_stream(matches.schema, matches.tables)
        order = f"c{place} {'DESC' if view.descending else 'ASC'} NULLS LAST, n"
        table = connection.table(f"FROM {stream} ORDER BY {order} LIMIT {size:d} OFFSET {start:d}")
        return _page(source, [table], matches.count)


def sampled(source: Source, *, spans: int = 12, rows: int = 8192) -> Source:
    """That many runs of rows from the first to the last, or all of a small source."""
    if source.rows <= spans * rows:
        return source
    starts = ((source.rows - rows) * place // (spans - 1) for place in range(spans))
    return replace(source, spans=[(start, start + rows) for start in starts])


class _Matches:
    """The rows that pass, with the columns c0, c1 and so on, and the row's number as n."""

    def __init__(self, source: Source, view: View, stack: ExitStack) -> None:
        self.count = 0
        fields = [(f"c{place}", arrow_type(column.type)) for place, column in enumerate(source.columns)]
        self.schema = pa.schema([*fields, ("n", pa.int64())])
        self._source = source
        self._search = Search([Regex(view.search, fixed=True, ignore_case=True)]) if view.search else None
        self._condition: Expression | None = None
        if view.where:
            self._connection = stack.enter_context(Connection())
            self._condition = compile_expression(
                self._connection, "the filter", view.where, source.types, condition=True
            )

    def tables(self) -> Generator[pa.Table, None, None]:
        self.count = 0
        for table in ordered_map(self._searched, self._source.blocks()):
            if self._condition and table.num_rows:
                columns = dict(zip(self._source.types, table.columns, strict=False))
                table = table.filter(self._condition.evaluate(self._connection, columns, table.num_rows))
            self.count += table.num_rows
            yield table

    def in_order(self, start: int, size: int) -> Page:
        kept = []
        with closing(self.tables()) as tables:
            for table in tables:
                first = self.count - table.num_rows
                if self.count > start:
                    kept.append(table[max(0, start - first) : start + size - first])
                if self.count > start + size:
                    is_last = table["n"][-1].as_py() == self._source.rows - 1 or len(self._source.blocks()) == 1
                    return _page(self._source, kept, self.count if is_last else None)
        return _page(self._source, kept, self.count)

    def _searched(self, block: Block) -> pa.Table:
        table = _numbered(block, keep_dictionaries=bool(self._search))
        if search := self._search:
            columns = zip(table.columns, self._source.columns, strict=False)
            table = table.filter(any_of(search.in_column(values, column.type) for values, column in columns))
        return table.rename_columns(self.schema.names).cast(self.schema)


def _numbered(block: Block, *, keep_dictionaries: bool = False) -> pa.Table:
    numbers = pa.arange(block.first_row, block.first_row + block.rows)
    columns = [*block.read(keep_dictionaries=keep_dictionaries).columns, numbers]
    return pa.table(columns, names=[""] * len(columns))


def _page(source: Source, tables: Iterable[pa.Table], total: int | None) -> Page:
    numbers: list[int] = []
    rows: list[Sequence[str | None]] = []
    for table in tables:
        *columns, own_numbers = table.columns
        numbers += own_numbers.to_pylist()
        rows += zip(*map(cell_texts, columns, source.types.values()), strict=True)
    return Page(numbers, rows, total)


def cell_texts(values: pa.ChunkedArray, kind: str) -> list[str | None]:
    """What `ax cat` prints, with nulls kept."""
    texts = python_strings(as_texts(values, kind))
    return [text if valid else None for text, valid in zip(texts, values.is_valid().to_pylist(), strict=True)]
