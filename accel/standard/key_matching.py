"""Finding the table row that has each feed row's key, and refusing keys that are empty or repeated.

Small feeds are matched in memory. Large ones go through DuckDB, which spills to disk.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.manifest import Column, Run
from accel.datasets.pieces import rows_in
from accel.datasets.reading import Block, blocks
from accel.datasets.sorting import Order, sorted_tables
from accel.error import DatasetUsageError, InputError
from accel.identity.values import decode, encode
from accel.names import match_column
from accel.parallel import ordered_map
from accel.runtime.running_job import RunningJob

if TYPE_CHECKING:
    from accel.formats.sql.connection import Connection

MOST_ROWS_IN_MEMORY = 1 << 18
_MOST_BYTES_IN_MEMORY = 32 << 20
_JOINED_ROWS = 1 << 22
_LONGEST_BOUND = 200
_MOST_SHOWN = 5


class BadKeysError(InputError):
    """Keys are empty or repeated."""


@dataclass(frozen=True)
class Keys:
    """One side's key columns. `eligible` picks the rows that take part, from the columns in `guards`."""

    job: RunningJob
    owner: str
    columns: Sequence[Column]
    guards: Sequence[Column] = ()
    eligible: Callable[[pa.Table], pa.ChunkedArray] | None = None

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks(self.job.store, [*self.columns, *self.guards], 0, rows_in(self.columns))

    def read(self, block: Block) -> pa.Table:
        """The key columns as k0, k1 and so on, and then each row's number as n."""
        table = block.read()
        numbers = pa.arange(block.first_row, block.first_row + block.rows)
        # Adding zero makes -0.0 the same key as 0.0.
        values = [pc.add(key, pa.scalar(0, key.type)) if _is_float(key) else key for key in table.columns]
        keys = pa.table([*values[: len(self.columns)], numbers], names=[*self.fields, "n"])
        return keys.filter(self.eligible(table)) if self.eligible else keys

    @property
    def fields(self) -> list[str]:
        return [f"k{index}" for index in range(len(self.columns))]

    def tables(self, chosen: Iterable[Block] | None = None) -> Iterator[pa.Table]:
        return ordered_map(self.read, self.blocks if chosen is None else chosen)

    def in_sql(self, connection: "Connection", chosen: Sequence[Block]) -> str:
        return connection.add_stream(self.read(self.blocks[0]).schema, lambda: self.tables(chosen))

    def repeated(self, counts: pa.Table, total: int) -> BadKeysError:
        """`counts` has some of the `total` repeated keys, each with its number of rows last."""
        shown = []
        for row in counts.slice(0, _MOST_SHOWN).to_pylist():
            *values, count = row.values()
            parts = (f"{column.name}={_shown(value)}" for column, value in zip(self.columns, values, strict=True))
            shown.append(f"{', '.join(parts)} ({count:,} rows)")
        return BadKeysError(
            f"{self.owner} has repeated keys: {_listed(shown, total, '; ')}. "
            "Remove the repeats, or add a column to the keys."
        )


def key_columns(columns: Sequence[Column], keys: Sequence[str], owner: str) -> list[Column]:
    """The columns that a user means by `keys`."""
    if not keys:
        raise DatasetUsageError("No key was given. Name the columns that identify a row in 'keys'.")
    known = {column.name: column for column in columns}
    chosen = [known[name] for name in dict.fromkeys(match_column(key, known, owner) for key in keys)]
    for column in chosen:
        if column.type in ("json", "pickle"):
            raise DatasetUsageError(f"{column.name!r} is a {column.type} column, so it cannot be a key.")
    return chosen


def check_keys(feed: Keys) -> pa.Table | None:
    """Raises BadKeysError unless each row has a key of its own. Returns the keys if they fit in memory."""
    held: list[pa.Table] = []
    fits, size = rows_in(feed.columns) <= MOST_ROWS_IN_MEMORY, 0
    empty: list[int] = []
    last: list[pa.Array] = []
    empties, ascending = 0, True
    for table in feed.tables():
        numbers = table["n"].filter(_is_empty(table.drop_columns("n")))
        empty += numbers[: _MOST_SHOWN - len(empty)].to_pylist()
        empties += len(numbers)
        # Ascending keys are common, and cannot repeat.
        if ascending := ascending and not empties:
            values = pa.chunked_array([*last, *table["k0"].chunks])
            ascending, last = pc.all(pc.less(values[:-1], values[1:]), min_count=0).as_py(), values[-1:].chunks
        size += table.nbytes
        fits = fits and size <= _MOST_BYTES_IN_MEMORY
        held = [*held, table] if fits else []
    if empties:
        raise BadKeysError(
            f"{feed.owner} has an empty key ({', '.join(column.name for column in feed.columns)}) in "
            f"row{'s' * (empties > 1)} {_listed([f'{row + 1:,}' for row in empty], empties, ', ')}, counted from 1. "
            "Fill it in, or filter such rows out first."
        )
    keys = pa.concat_tables(held).combine_chunks() if held else None
    if not ascending and (keys is None or len(_as_one(keys).unique()) < len(keys)):
        with _connect(feed.job) as connection:
            _refuse_repeats(connection, feed, feed.in_sql(connection, feed.blocks))
    return keys


def matching_rows(feed: Keys, table: Keys) -> pa.ChunkedArray | None:
    """For each feed row, the number of the table's row with its key, or null. None if no row matches."""
    rows, held = rows_in(feed.columns), check_keys(feed)
    if held is None:
        return _matching_on_disk(feed, table)

    def probe(candidate: tuple[Block, pa.Table]) -> pa.Table:
        block, wanted = candidate
        present = table.read(block)
        found = pc.index_in(_as_one(present), value_set=_as_one(wanted))
        return pa.table({"feed": wanted["n"].take(found), "table": present["n"]}).drop_null()

    pairs, count = [], 0
    for found in ordered_map(probe, _candidates(table.blocks, held)):
        pairs.append(found)
        if (count := count + len(found)) > rows:
            break
    if not count:
        return None
    both = pa.concat_tables(pairs)
    matches = pc.scatter(both["table"].combine_chunks(), both["feed"].combine_chunks(), max_index=rows - 1)
    # Fewer matches than pairs: a key is repeated in the table, and the other way shows which.
    return pa.chunked_array([matches]) if rows - matches.null_count == count else _matching_on_disk(feed, table)


def with_text_bounds(run: Run, values: pa.ChunkedArray) -> Run:
    """Text has no bounds as it is written. A key needs them, so that the next feed can pass its part by."""
    low, high = (bound.as_py() for bound in pc.min_max(values).values())
    if low is None or max(len(low), len(high)) > _LONGEST_BOUND:
        return run
    return run._replace(low=encode(low), high=encode(high))


def _candidates(among: Sequence[Block], keys: pa.Table) -> Iterator[tuple[Block, pa.Table]]:
    """The blocks whose bounds admit any of the keys, each with those keys. Halving rules out many at a time."""
    for index in range(keys.num_columns - 1):
        runs, values = [block.runs[index] for block in among], keys[index]
        if runs and all(run.low is not None for run in runs):
            low = pa.scalar(min(decode(run.low) for run in runs), values.type)
            high = pa.scalar(max(decode(run.high) for run in runs), values.type)
            inside = pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))
            keys = keys if pc.all(inside).as_py() else keys.filter(inside)
    if len(keys) and len(among) == 1:
        yield among[0], keys
    elif len(keys) and among:
        yield from _candidates(among[: len(among) // 2], keys)
        yield from _candidates(among[len(among) // 2 :], keys)


def _matching_on_disk(feed: Keys, table: Keys) -> pa.ChunkedArray | None:
    rows = rows_in(feed.columns)
    chosen: set[int] = set()
    for keys in feed.tables() if table.blocks else ():
        others = [block for block in table.blocks if block.first_row not in chosen]
        chosen.update(block.first_row for block, _ in _candidates(others, keys))
    if not chosen:
        return None
    path = os.path.join(feed.job.scratch_folder(), f"matches-{os.urandom(8).hex()}.arrow")
    with _connect(feed.job) as connection:
        new = feed.in_sql(connection, feed.blocks)
        old = table.in_sql(connection, [block for block in table.blocks if block.first_row in chosen])
        fields = ", ".join(feed.fields)
        using = f"USING ({fields})"
        # DuckDB can run out of memory on one huge join, above all a sorted one. So it joins a share at a time.
        passes = max(rows, sum(block.rows for block in table.blocks if block.first_row in chosen)) // _JOINED_ROWS + 1
        shares = (f"WHERE hash({fields}) % {passes} = {number}" for number in range(passes))
        joins = (f"SELECT a.n AS f, b.n FROM (FROM {new} {w}) a LEFT JOIN (FROM {old} {w}) b {using}" for w in shares)
        pairs = (pa.table(batch) for join in joins for batch in connection.batches(join))
        with pa.ipc.new_file(path, pa.schema({"n": pa.int64()})) as writer:
            for found in sorted_tables(pairs, Order(["f"]), feed.job.scratch_folder()):
                writer.write_table(found.select(["n"]))
                rows -= len(found)
        if rows:
            _refuse_repeats(connection, table, f"{old} SEMI JOIN {new} {using}")
    matches = pa.ipc.open_file(pa.memory_map(path)).read_all()[0]
    return matches if matches.null_count < len(matches) else None


def _refuse_repeats(connection: "Connection", keys: Keys, rows: str) -> None:
    fields = ", ".join(keys.fields)
    counts = connection.table(
        f"SELECT {fields}, count(*) AS n, count(*) OVER () AS total FROM {rows} "
        f"GROUP BY {fields} HAVING count(*) > 1 ORDER BY {fields} LIMIT {_MOST_SHOWN}"
    )
    if len(counts):
        raise keys.repeated(counts.drop_columns("total"), counts["total"][0].as_py())


def _connect(job: RunningJob) -> "Connection":
    from accel.formats.sql.connection import Connection

    return Connection(spill=job.scratch_folder())


def _as_one(keys: pa.Table) -> pa.ChunkedArray:
    """One value for each row's key. Lengths keep ('a', 'bc') apart from ('ab', 'c')."""
    *columns, _ = keys.columns
    if len(columns) == 1:
        return columns[0]
    pieces = []
    for values in columns:
        if pa.types.is_temporal(values.type):
            values = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
        text = values if values.type == pa.binary() else values.cast(pa.string()).cast(pa.binary())
        pieces += [pc.binary_length(text).cast(pa.string()).cast(pa.binary()), text]
    return pc.binary_join_element_wise(*pieces, b":")


def _is_empty(keys: pa.Table) -> pa.ChunkedArray:
    """A null or NaN in any column, or blank text in all: that is how an untyped file has no key."""
    tests = [pc.is_null(values, nan_is_null=True) for values in keys.columns]
    if all(values.type == pa.string() for values in keys.columns):
        tests.append(reduce(pc.and_, (pc.equal(values, "") for values in keys.columns)))
    return reduce(pc.or_kleene, tests)


def _is_float(values: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_floating(values.type))


def _shown(value: object) -> str:
    return (repr(value) if isinstance(value, str | bytes) else str(value))[:_LONGEST_BOUND]


def _listed(shown: Sequence[str], total: int, separator: str) -> str:
    return separator.join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
