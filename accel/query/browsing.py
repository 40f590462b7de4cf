"""One page of a dataset's rows as text, after any search, filter and sort."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pyarrow as pa

from accel.base.names import match_column
from accel.base.parallel import ordered_map
from accel.convert.texts import as_texts, python_strings
from accel.datasets.reading import Block, Gathered
from accel.datasets.rows import StoredRows
from accel.datasets.types import arrow_type, without_dictionary
from accel.query.searching import Regex, Search
from accel.sql.connection import Connection
from accel.sql.expressions import Expression, compile_expression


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


def page_of(source: StoredRows, view: View, start: int, size: int) -> Page:
    """Without a sort, reading stops once the page is full. Nulls sort last, and equal values keep their order."""
    numbers: Sequence[int] = range(source.count)[start : start + size]
    total: int | None = source.count
    if view != View() and source.columns:
        with ExitStack() as stack:
            matches = _Matches(source, view, stack)
            numbers, total = matches.in_order(start, size) if view.sort is None else matches.by_key(start, size)
    return Page(numbers, _rows_at(source, numbers), total)


def sampled(source: StoredRows, *, spans: int = 12, rows: int = 8192) -> StoredRows:
    """That many runs of rows from the first to the last, or all of a small source."""
    if source.count <= spans * rows:
        return source
    starts = ((source.count - rows) * place // (spans - 1) for place in range(spans))
    return source.within([(start, start + rows) for start in starts])


class _Matches:
    """Finds the numbers of the rows that pass, from only the columns that decide."""

    def __init__(self, source: StoredRows, view: View, stack: ExitStack) -> None:
        self._count = self._rows_read = 0
        self._descending = view.descending
        self._search = Search([Regex(view.search, fixed=True, ignore_case=True)]) if view.search else None
        self._keys = [] if view.sort is None else [match_column(view.sort, source.types, "The dataset")]
        self._condition: Expression | None = None
        if view.where:
            self._connection = stack.enter_context(Connection())
            self._condition = compile_expression(
                self._connection, "the filter", view.where, source.types, condition=True
            )
        kept = dict.fromkeys([*self._keys, *(self._condition.reads if self._condition else ())])
        self._types = {name: arrow_type(source.types[name]) for name in kept}
        self._kinds = {
            name: kind for name, kind in source.types.items() if self._search and self._search.may_match(kind)
        }
        self._source = source.select(list(kept | self._kinds) or list(source.types)[:1])

    def in_order(self, start: int, size: int) -> tuple[list[int], int | None]:
        numbers: list[int] = []
        with closing(self._tables()) as tables:
            for table in tables:
                first = self._count - table.num_rows
                numbers += table["n"][max(0, start - first) : start + size - first].to_pylist()
                if self._count > start + size:
                    break
        return numbers, self._count if self._rows_read == self._source.count else None

    def by_key(self, start: int, size: int) -> tuple[list[int], int]:
        schema = pa.schema([("n", pa.int64()), ("k", self._types[self._keys[0]])])
        order = f"k {'DESC' if self._descending else 'ASC'} NULLS LAST, n"
        with Connection() as connection:
            stream = connection.add_stream(schema, self._tables)
            rows = connection.rows(f"SELECT n FROM {stream} ORDER BY {order} LIMIT {size:d} OFFSET {start:d}")
        return [number for (number,) in rows], self._count

    def _tables(self) -> Generator[pa.Table, None, None]:
        """Each has the rows' numbers as n, and any key to sort by as k."""
        self._count = self._rows_read = 0
        for rows, numbers, columns in ordered_map(self._searched, self._source.gathered_blocks()):
            table = pa.table({"n": numbers, "k": columns[self._keys[0]]} if self._keys else {"n": numbers})
            if self._condition and table.num_rows:
                table = table.filter(self._condition.evaluate(self._connection, columns, table.num_rows))
            self._rows_read += rows
            self._count += table.num_rows
            yield table

    def _searched(self, block: Block | Gathered) -> tuple[int, pa.Array, dict[str, pa.ChunkedArray]]:
        table = block.read(keep_dictionaries=True)
        numbers = pa.arange(block.first_row, block.first_row + block.rows)
        columns = {name: table[name].cast(kind) for name, kind in self._types.items()}
        if search := self._search:
            hits = search.in_table(table, self._kinds, block.rows)
            numbers, columns = numbers.filter(hits), {name: values.filter(hits) for name, values in columns.items()}
        return block.rows, numbers, columns


def _rows_at(source: StoredRows, numbers: Sequence[int]) -> list[Sequence[str | None]]:
    if not (numbers and source.columns):
        return [() for _ in numbers]

    ordered = sorted(numbers)

    def read(block: Block) -> list[pa.Table]:
        if not (own := [number - block.first_row for number in ordered if 0 <= number - block.first_row < block.rows]):
            return []
        table = block.read(keep_dictionaries=True).take(own)
        return [pa.table(list(map(without_dictionary, table.columns)), names=table.column_names)]

    blocks = source.within([(ordered[0], ordered[-1] + 1)]).blocks()
    columns = pa.concat_tables(table for tables in ordered_map(read, blocks) for table in tables).columns
    texts = map(cell_texts, columns, source.types.values())
    found = dict(zip(ordered, zip(*texts, strict=True), strict=True))
    return [found[number] for number in numbers]


def cell_texts(values: pa.Array | pa.ChunkedArray, kind: str) -> list[str | None]:
    """What `ax cat` prints, with nulls kept."""
    texts = as_texts(values, kind)
    if not values.null_count:
        return [*python_strings(texts)]
    pairs = zip(python_strings(texts), values.is_valid().to_pylist(), strict=True)
    return [text if valid else None for text, valid in pairs]
