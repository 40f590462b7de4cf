"""Running a query so that each piece of its largest input is computed once, and is remembered for later jobs.

The way that is taken follows from the query and its inputs alone, so a clean build gives the very same result.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from accel.base.parallel import core_count
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, Run, pack_columns, unpack_columns
from accel.datasets.parts import Part
from accel.datasets.rows import Piece, StoredRows, plain
from accel.datasets.types import arrow_type
from accel.identity.hashing import hash_record
from accel.sql.connection import Connection, ShortageError, SqlError
from accel.sql.queries import Query, Table, among, prepare_query
from accel.sql.results import result_columns
from accel.sql.separable import Planner, Stage, Whole
from accel.sql.spelling import quoted, unmarked
from accel.sql.splitting import Plan, plan_query
from accel.sql.views import add_view, sql_type

if TYPE_CHECKING:
    from accel.runtime.running_job import RunningJob

# If no input has more rows, the whole query is as quick as a piece of it.
TRIFLING_ROWS = 1 << 16
# Stored pieces are computed in batches of about so many values, since each run of a query takes some milliseconds.
BATCH_VALUES = 1 << 20
_MOST_PIECES = 32
# An input with more is not read again for each piece.
SMALL_ROWS = 1 << 18
# A piece's result is never too long if it has no more rows than this.
FEW_ROWS = 1 << 11
_MB_PER_PIECE = 128


class Answer(NamedTuple):
    """`way` says how it was computed, and why."""

    columns: list[Column]
    way: str


def answer(job: "RunningJob", text: str, inputs: Mapping[str, Dataset], memory_mb: int) -> Answer:
    def prepared(connection: Connection, *, lazy: bool = False) -> Query:
        return prepare_query(connection, text, among(inputs), repeatable=True, lazy=lazy)

    def whole() -> dict[str, Any]:
        with connect() as connection:
            return pack_columns(prepared(connection).stored(job.write_part))

    # One thread for each query, because with more the order of groups and the sums of floats differ from run to run.
    connect = partial(Connection, spill=job.scratch_folder(), threads=1, memory_mb=memory_mb, takes_setting=True)
    try:
        if all(sum(link.manifest.rows for link in dataset.chain()) <= TRIFLING_ROWS for dataset in inputs.values()):
            raise Whole("its inputs are small")
        with connect() as connection:
            return _Split(job, prepared(connection, lazy=True), memory_mb).answer()
    except Whole as reason:
        content = [text, {name: dataset.digest for name, dataset in inputs.items()}, memory_mb]
        return Answer(unpack_columns(job.memoise("query", content, whole)), f"whole, because {reason}")


class _Split:
    def __init__(self, job: "RunningJob", query: Query, memory_mb: int) -> None:
        self._job, self._query, self._memory_mb = job, query, memory_mb
        self._connection, tables = query.connection, query.tables
        if not tables:
            raise Whole("it reads no input")
        self._large = min(tables, key=lambda name: (-tables[name].rows.count, name))
        self._batches = list(_batches(list(tables[self._large].rows.pieces())))
        if len(self._batches) < 2:
            raise Whole(f"what it reads of {unmarked(self._large)} is a single piece")

    def answer(self) -> Answer:
        with suppress(Whole):
            return self._attempt(early=True)
        return self._attempt(early=False)

    def _attempt(self, *, early: bool) -> Answer:
        small = [name for name, table in self._query.tables.items() if table.rows.count <= SMALL_ROWS]
        try:
            plan = plan_query(Planner(self._connection, self._large, small), self._query.select, early=early)
            columns = self._run(plan)
        except ShortageError:
            raise
        except SqlError as error:
            # The whole query may never come to that value, as when a join drops its row. If it does, it says so.
            raise Whole(f"it failed in pieces: {error.cause.splitlines()[0]}") from None
        except RecursionError:
            raise Whole("it is nested too deeply") from None
        ways = " and ".join(dict.fromkeys(stage.way for stage in plan.stages))
        return Answer(columns, f"in {len(self._batches)} pieces of {unmarked(self._large)}: {ways}")

    def _run(self, plan: Plan) -> list[Column]:
        query, connection = self._query, self._connection
        if not plan.final:
            self._require_types(plan.stages[0].types)
            return self._stage(plan.stages[0], query.columns)
        for stage in plan.stages:
            fields = [(f"accel p{place}", kind) for place, kind in enumerate(stage.types)]
            rows = StoredRows.over(self._job.store, self._stage(stage, fields))
            add_view(connection, f"{stage.name} stored", rows, list(rows.types), lazy=True)
            casts = ", ".join(f"CAST({quoted(name)} AS {kind}) AS {quoted(name)}" for name, kind in fields)
            connection.add_view(stage.name, f"SELECT {casts} FROM {quoted(f'{stage.name} stored')}")
        for check in plan.checks:
            try:
                connection.describe(check)
            except SqlError:
                raise Whole("it has an aggregate that cannot be combined from pieces") from None
        self._require_types([kind for _, kind in connection.describe(plan.final)])
        return Query(connection, plan.final, query.columns).stored(self._job.write_part)

    def _require_types(self, types: Sequence[str]) -> None:
        if list(types) != [kind for _, kind in self._query.columns]:
            raise Whole("its columns would have other types in pieces")

    def _stage(self, stage: Stage, columns: Sequence[tuple[str, str]]) -> list[Column]:
        tables = {name: self._query.tables[name] for name in stage.tables}
        others = {name: list(table.rows.pieces()) for name, table in tables.items() if name != self._large}
        shared = [
            [stage.select, stage.shrinkage, [name for name, _ in columns], self._memory_mb],
            {name: [list(table.fields), list(table.rows.types.values())] for name, table in tables.items()},
            {name: _content(pieces) for name, pieces in others.items()},
        ]

        def compute(index: int) -> list[list[Run]]:
            batch = self._batches[index]
            with self._connection.twin() as own:
                for name, pieces in (others | {self._large: batch}).items():
                    _add_pieces(own, name, tables[name], pieces)
                most = max(sum(piece.rows for piece in batch) // stage.shrinkage, FEW_ROWS) if stage.shrinkage else None
                parts = Query(own, stage.select, columns).parts(self._job.write_part, partial(_limited, most=most))
                return [list(part.values()) for part in parts]

        step = hash_record("sql stage", shared)
        threads = max(min(core_count(), self._memory_mb // _MB_PER_PIECE), 1)
        found = self._job.memoise_each(step, list(map(_content, self._batches)), compute, threads=threads)
        types = Query(self._connection, stage.select, columns).stored_types
        parts: list[Part] = [{run[1]: Run(*run) for run in part} for value in found for part in value]
        return result_columns(parts, types.items())


def _batches(pieces: Sequence[Piece]) -> Iterator[Sequence[Piece]]:
    """A batch ends with each piece that ranks before all others near it, so a change moves only the ends around it.

    A piece that is much shorter than the one before ranks first, since it is likely the last of its file.
    """
    before = [0, *(piece.rows for piece in pieces)]
    ranks = [(piece.rows > 0.9 * rows, piece.content) for piece, rows in zip(pieces, before, strict=False)]
    # Few rows may still be many bytes, and a batch is held in memory.
    sizes = (max(piece.rows * max(len(piece.types), 2), BATCH_VALUES // _MOST_PIECES) for piece in pieces)
    ends, start = list(accumulate(sizes)), 0
    for at, end in enumerate(ends):
        near = ranks[bisect_left(ends, end - BATCH_VALUES // 2) : bisect_right(ends, end + BATCH_VALUES // 2)]
        if ranks[at] == min(near) or at == len(pieces) - 1:
            yield pieces[start : at + 1]
            start = at + 1


def _content(pieces: Sequence[Piece]) -> list[str]:
    return [piece.content for piece in pieces]


def _add_pieces(connection: Connection, name: str, table: Table, pieces: Sequence[Piece]) -> None:
    """As a table in memory, whose length tells DuckDB which side of a join to go through."""
    columns = table.rows.columns
    if not columns:
        connection.add_view(name, f'SELECT NULL AS " " FROM range({sum(piece.rows for piece in pieces)})')
        return
    blocks = [piece.needed.read(keep_dictionaries=True) for piece in pieces]
    if len({block.schema for block in blocks}) > 1:
        blocks = [pa.Table.from_arrays(list(map(plain, block.columns)), block.column_names) for block in blocks]
    schema = pa.schema((column.name, arrow_type(column.type)) for column in columns)
    rows = pa.concat_tables(blocks) if blocks else schema.empty_table()
    connection.add_table(f"accel rows of {name}", rows.rename_columns([f"c{place}" for place in range(len(columns))]))
    casts = (
        f"CAST(c{place} AS {sql_type(column.type)}) AS {quoted(field)}"
        for place, (column, field) in enumerate(zip(columns, table.fields, strict=True))
    )
    connection.add_view(name, f"SELECT {', '.join(casts)} FROM {quoted(f'accel rows of {name}')}")


def _limited(batches: Iterable[pa.RecordBatch], most: int | None) -> Iterator[pa.RecordBatch]:
    rows = 0
    for batch in batches:
        rows += batch.num_rows
        if most is not None and rows > most:
            raise Whole("its pieces have so many groups, or rows to sort, that keeping them would gain little")
        yield batch
