"""Finding the table row that has each feed row's key, and refusing keys that are empty or repeated.

Small feeds are matched in memory. For a large one, both sides' keys are dealt into ranges on disk, each small enough
to be matched in memory.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain, repeat, starmap
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import DatasetUsageError, InputError
from accel.base.names import match_column
from accel.base.parallel import ordered_map
from accel.datasets.cutting import gathered
from accel.datasets.manifest import Column, Run
from accel.datasets.pieces import rows_in
from accel.datasets.reading import Block, blocks
from accel.datasets.spilling import Spill, dealt
from accel.identity.values import decode, encode
from accel.runtime.running_job import RunningJob

MOST_ROWS_IN_MEMORY = 1 << 18
_MOST_BYTES_IN_MEMORY = 32 << 20
# A range's hash table should stay in the processor's cache.
_RANGE_BYTES = 4 << 20
# A prime, so that it does not keep step with a pattern in the keys.
_SAMPLE_STEP = 1021
_LONGEST_BOUND = 200
_MOST_SHOWN = 5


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

    def in_ranges(self, edges: pa.Array, chosen: Iterable[Block]) -> list[Spill]:
        """The keys between each edge and the next. An empty key matches nothing, so it is left out."""
        tables = (table.drop_null() for table in self.tables(chosen))
        folder = self.job.scratch_folder()
        return dealt(tables, lambda keys: pc.search_sorted(edges, _as_one(keys)), len(edges) + 1, folder)

    def repeats(self, tables: Iterable[pa.Table]) -> "_Repeats":
        """Memory goes by the number of distinct keys, however often each comes."""
        counts: list[pa.Table] = []
        for table in gathered(tables, _MOST_BYTES_IN_MEMORY):
            rows = pa.concat_tables([*counts, table.set_column(len(self.fields), "n", pa.repeat(1, len(table)))])
            sums = rows.group_by(self.fields, use_threads=False).aggregate([("n", "sum")])
            counts = [sums.rename_columns(rows.column_names)]
        if not counts:
            return _Repeats(0, [])
        repeated = counts[0].filter(pc.greater(counts[0]["n"], 1))
        first = repeated.sort_by([(name, "ascending") for name in self.fields]).slice(0, _MOST_SHOWN)
        return _Repeats(len(repeated), [tuple(row.values()) for row in first.to_pylist()])

    def refuse_any(self, found: Sequence["_Repeats"]) -> None:
        shown = []
        for *values, count in sorted(row for repeats in found for row in repeats.first)[:_MOST_SHOWN]:
            parts = (f"{column.name}={_shown(value)}" for column, value in zip(self.columns, values, strict=True))
            shown.append(f"{', '.join(parts)} ({count:,} rows)")
        if shown:
            raise InputError(
                f"{self.owner} has repeated keys: {_listed(shown, sum(repeats.count for repeats in found), '; ')}. "
                "Remove the repeats, or add a column to the keys."
            )


@dataclass(frozen=True)
class _Repeats:
    """How many keys are repeated, and the lowest of them, each with its number of rows last."""

    count: int
    first: Sequence[tuple[Any, ...]]


@dataclass(frozen=True)
class _Survey:
    """`keys` are all of a feed's, if they fit in memory. `edges` cut them into ranges that do."""

    keys: pa.Table | None
    edges: pa.Array
    ascending: bool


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


def check_keys(feed: Keys) -> None:
    """Refuses a feed unless each row has a key of its own."""
    matching_rows(feed, replace(feed, columns=[]))


def matching_rows(feed: Keys, table: Keys) -> pa.ChunkedArray | None:
    """For each feed row, the number of the table's row with its key, or null. None if no row matches."""
    if not feed.blocks:
        return None
    survey = _survey(feed)
    matches = None
    if survey.keys is not None and (survey.ascending or len(_as_one(survey.keys).unique()) == len(survey.keys)):
        among = _candidates(table.blocks, survey.keys)
        found = ordered_map(lambda candidate: _pairs(candidate[1], table.read(candidate[0])), among)
        matches = _scattered(found, 0, len(survey.keys))
    # Where keys are repeated, this way shows which.
    matches = _matching_on_disk(feed, table, survey) if matches is None else matches
    return matches if matches.null_count < len(matches) else None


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


def _survey(feed: Keys) -> _Survey:
    """Refuses empty keys."""
    held: list[pa.Table] = []
    fits, size = rows_in(feed.columns) <= MOST_ROWS_IN_MEMORY, 0
    empty: list[int] = []
    last: list[pa.Array] = []
    sample: list[pa.Array] = []
    empties, ascending = 0, True
    for table in feed.tables():
        numbers = table["n"].filter(_is_empty(table.drop_columns("n")))
        empty += numbers[: _MOST_SHOWN - len(empty)].to_pylist()
        empties += len(numbers)
        # Ascending keys are common, and cannot repeat.
        if ascending := ascending and not empties:
            values = pa.chunked_array([*last, *table["k0"].chunks])
            ascending, last = pc.all(pc.less(values[:-1], values[1:]), min_count=0).as_py(), values[-1:].chunks
        sample += _as_one(table.take(pa.arange(0, len(table), _SAMPLE_STEP))).chunks
        size += table.nbytes
        fits = fits and size <= _MOST_BYTES_IN_MEMORY
        held = [*held, table] if fits else []
    if empties:
        raise InputError(
            f"{feed.owner} has an empty key ({', '.join(column.name for column in feed.columns)}) in "
            f"row{'s' * (empties > 1)} {_listed([f'{row + 1:,}' for row in empty], empties, ', ')}, counted from 1. "
            "Fill it in, or filter such rows out first."
        )
    ordered, ranges = pa.concat_arrays(sample).sort(), size // _RANGE_BYTES + 1
    edges = ordered.take(pa.array([len(ordered) * number // ranges for number in range(1, ranges)], pa.int64()))
    return _Survey(pa.concat_tables(held).combine_chunks() if held else None, edges, ascending)


def _pairs(wanted: pa.Table, present: pa.Table) -> pa.Table:
    """The row numbers, on both sides, of each key in `present` that is wanted."""
    found = pc.index_in(_as_one(present), value_set=_as_one(wanted))
    return pa.table({"feed": wanted["n"].take(found), "table": present["n"]}).drop_null()


def _scattered(pairs: Iterable[pa.Table], start: int, rows: int) -> pa.ChunkedArray | None:
    """The table's row for each of so many feed rows from `start`. None if one of them has several."""
    held, count = [], 0
    for found in pairs:
        held.append(found)
        if (count := count + len(found)) > rows:
            return None
    if not count:
        return pa.chunked_array([pa.nulls(rows, pa.int64())])
    feed, table = (values.combine_chunks() for values in pa.concat_tables(held).columns)
    matches = pc.scatter(table, pc.subtract(feed, start), max_index=rows - 1)
    return pa.chunked_array([matches]) if rows - matches.null_count == count else None


def _matching_on_disk(feed: Keys, table: Keys, survey: _Survey) -> pa.ChunkedArray:
    chosen = _reached(feed, table)
    new = feed.in_ranges(survey.edges, feed.blocks) if chosen or not survey.ascending else []
    if not survey.ascending:
        feed.refuse_any(list(ordered_map(lambda spill: feed.repeats(spill.read()), new)))
    if not chosen:
        return pa.chunked_array([], pa.int64())
    old = table.in_ranges(survey.edges, chosen)
    ranges = [(ours, theirs) for ours, theirs in zip(new, old, strict=True) if ours and theirs]

    def meetings(ours: Spill, theirs: Spill) -> Iterator[tuple[pa.Table, pa.Table]]:
        """The feed's keys in a range, with each bounded share of the table's."""
        return zip(repeat(pa.concat_tables(ours.read())), gathered(theirs.read(), 4 * _RANGE_BYTES))

    def matched(ours: Spill, theirs: Spill) -> Iterator[pa.Table]:
        return (keys.filter(pc.is_in(_as_one(keys), _as_one(wanted))) for wanted, keys in meetings(ours, theirs))

    # The pairs come by key. Dealing them once more brings them into the feed's order.
    rows, step, folder = rows_in(feed.columns), MOST_ROWS_IN_MEMORY, feed.job.scratch_folder()
    pairs = ordered_map(lambda meeting: _pairs(*meeting), chain.from_iterable(starmap(meetings, ranges)))
    starts = range(0, rows, step)
    stretches = dealt(pairs, lambda found: pc.divide(found["feed"], step), len(starts), folder)
    path = os.path.join(folder, f"matches-{os.urandom(8).hex()}.arrow")
    with pa.ipc.new_file(path, pa.schema({"n": pa.int64()})) as writer:
        for start, spill in zip(starts, stretches, strict=True):
            if (matches := _scattered(spill.read(), start, min(step, rows - start))) is None:
                table.refuse_any([table.repeats(keys) for keys in starmap(matched, ranges)])
            writer.write_table(pa.table({"n": matches}))
    for spill in (*stretches, *new, *old):
        spill.clear()
    return pa.ipc.open_file(pa.memory_map(path)).read_all()[0]


def _reached(feed: Keys, table: Keys) -> list[Block]:
    """The table's blocks whose bounds admit any key of the feed."""
    others = {block.first_row: block for block in table.blocks}
    # If keys are random, a few of them reach every block.
    few = (feed.read(block).slice(0, _SAMPLE_STEP) for block in feed.blocks[:1])
    tables = chain(few, gathered(feed.tables(), _MOST_BYTES_IN_MEMORY))
    while others and (keys := next(tables, None)) is not None:
        for block, _ in _candidates(list(others.values()), keys):
            del others[block.first_row]
    return [block for block in table.blocks if block.first_row not in others]


def _as_one(keys: pa.Table) -> pa.ChunkedArray:
    """One value for each row's key. Lengths keep ('a', 'bc') apart from ('ab', 'c')."""
    *columns, _ = keys.columns
    # Arrow cannot search among decimals.
    if len(columns) == 1 and not pa.types.is_decimal(columns[0].type):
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
