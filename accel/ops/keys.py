"""Keys: the columns that identify a row. Finding those that are empty or repeated, and matching a feed's to a table's.

A small feed is matched in memory. For a large one, both sides' keys are dealt into ranges on disk, each small enough
to be matched in memory. Of the table, only the parts whose bounds admit a key of the feed are read.
Keys that turn out to be bad are sorted, to find each row at fault.

This is not left to DuckDB. With 2.0.1 a small feed then takes 40% longer, a large one twice the memory, and listing the
repeats among ten million keys does not fit in 1 GiB.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain, repeat

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import DatasetUsageError, InputError
from accel.base.parallel import ordered_map
from accel.datasets.cutting import gathered
from accel.datasets.manifest import Run
from accel.datasets.reading import Block
from accel.datasets.rows import StoredRows
from accel.datasets.sorting import Order, sorted_tables
from accel.datasets.spilling import Spill, dealt
from accel.datasets.types import contiguous
from accel.identity.values import decode, encode

MOST_ROWS_IN_MEMORY = 1 << 18
_MOST_BYTES_IN_MEMORY = 32 << 20
# A range's hash table should stay in the processor's cache.
_RANGE_BYTES = 4 << 20
# A prime, so that it does not keep step with a pattern in the keys.
_SAMPLE_STEP = 1021
_LONGEST_BOUND = 200
_MOST_SHOWN = 5

Eligible = Callable[[pa.Table], pa.ChunkedArray]


def key_columns(rows: StoredRows, keys: Sequence[str]) -> StoredRows:
    """The columns that a user means by `keys`."""
    if not keys:
        raise DatasetUsageError("No key was given. Name the columns that identify a row in 'keys'.")
    chosen = rows.select(dict.fromkeys(map(rows.name, keys)))
    for name, kind in chosen.types.items():
        if kind in ("json", "pickle"):
            raise DatasetUsageError(f"{name!r} is a {kind} column, so it cannot be a key.")
    return chosen


@dataclass(frozen=True)
class BadKeys:
    """Some `rows`, from 0, and their `keys`. Unless it is empty, `earlier` rows have it, from `firsts` on."""

    rows: pa.Array
    keys: pa.Table
    firsts: pa.Array
    earlier: pa.Array

    @property
    def is_repeat(self) -> pa.Array:
        return self.firsts.is_valid()


def bad_keys(keys: StoredRows, scratch: str) -> Iterable[BadKeys]:
    """The rows whose key is empty or an earlier row's, in order. It is empty if any column is null, NaN or ''."""
    return _Feed(keys, scratch).bad_keys()


def refuse_bad_keys(keys: StoredRows, scratch: str) -> None:
    _refuse(keys, bad_keys(keys, scratch))


def matching_rows(
    feed: StoredRows, table: StoredRows, scratch: str, eligible: Eligible | None = None
) -> pa.ChunkedArray | None:
    """For each feed row, the number of the table's row with its key, or null. None if no row matches.

    Both have the key columns. After them `table` has those from which `eligible` tells the rows that may match.
    Refuses a feed with bad keys, and a key that matches several rows.
    """
    new, old = _Feed(feed, scratch), _Keys(table, list(feed.types), scratch, eligible)
    _refuse(feed, new.bad_keys())
    if not (feed.count and table.count):
        return None
    pairs = ordered_map(lambda meeting: _pairs(*meeting), _meetings(new, old))
    matches = _scattered_on_disk(pairs, feed.count, scratch) if new.held is None else _scattered(pairs, 0, feed.count)
    if matches is None:
        matched = (keys.filter(pc.is_in(_as_one(keys), _as_one(wanted))) for wanted, keys in _meetings(new, old))
        _refuse(table.select(feed.types), old.faults_in(matched))
    new.clear()
    assert matches is not None
    return matches if matches.null_count < len(matches) else None


def with_text_bounds(run: Run, values: pa.ChunkedArray) -> Run:
    """Text has no bounds as it is written. A key needs them, so that the next feed can pass its part by."""
    low, high = (bound.as_py() for bound in pc.min_max(values).values())
    if low is None or max(len(low), len(high)) > _LONGEST_BOUND:
        return run
    return run._replace(low=encode(low), high=encode(high))


class _Keys:
    """One side's keys, as tables with the columns k0, k1 and so on, and then each row's number as n."""

    def __init__(self, rows: StoredRows, names: Sequence[str], scratch: str, eligible: Eligible | None = None) -> None:
        self.count, self.names, self.scratch, self._eligible = rows.count, names, scratch, eligible
        self.blocks = rows.blocks()
        self.fields = [f"k{place}" for place in range(len(names))]

    def read(self, block: Block) -> pa.Table:
        table, numbers = block.read(), pa.arange(block.first_row, block.first_row + block.rows)
        # Adding zero makes -0.0 the same key as 0.0.
        values = [pc.add(it, pa.scalar(0, it.type)) if pa.types.is_floating(it.type) else it for it in table.columns]
        keys = pa.table([*values[: len(self.fields)], numbers], names=[*self.fields, "n"])
        return keys.filter(self._eligible(table)) if self._eligible else keys

    def tables(self) -> Iterator[pa.Table]:
        return ordered_map(self.read, self.blocks)

    def in_ranges(self, edges: pa.Array, blocks: Iterable[Block]) -> list[Spill]:
        """The keys between each edge and the next. A null matches nothing, so it is left out."""
        tables = (table.drop_null() for table in ordered_map(self.read, blocks))
        return dealt(tables, lambda keys: pc.search_sorted(edges, _as_one(keys)), len(edges) + 1, self.scratch)

    def faults_in(self, tables: Iterable[pa.Table]) -> Iterator[BadKeys]:
        """Among some of these keys. Equal ones must come in the order of their rows."""
        by_key = sorted_tables(tables, Order(self.fields), tempfile.mkdtemp(dir=self.scratch))
        for table in sorted_tables(_faults(by_key), Order(["n"]), tempfile.mkdtemp(dir=self.scratch)):
            rows, firsts, earlier = (contiguous(table[name]) for name in ("n", "first", "earlier"))
            yield BadKeys(rows, table.select(self.fields).rename_columns(self.names), firsts, earlier)


class _Feed(_Keys):
    """Keys that should be filled in and distinct. One pass finds out what is cheap to know about them."""

    def __init__(self, rows: StoredRows, scratch: str) -> None:
        super().__init__(rows, list(rows.types), scratch)
        self._has_empty, self._ascends, self._bytes = False, True, 0
        self._sample: list[pa.Array] = []
        self._ranges: list[Spill] = []
        held, last = list[pa.Table](), list[pa.Array]()
        for table in self.tables():
            if pc.any(_is_empty(table)).as_py():
                self._has_empty = True
                break
            if self._ascends:
                values = pa.chunked_array([*last, *table["k0"].chunks])
                self._ascends, last = pc.all(pc.less(values[:-1], values[1:]), min_count=0).as_py(), values[-1:].chunks
            self._sample += _as_one(table.take(pa.arange(0, len(table), _SAMPLE_STEP))).chunks
            self._bytes += table.nbytes
            held = [*held, table] if self.count <= MOST_ROWS_IN_MEMORY and self._bytes <= _MOST_BYTES_IN_MEMORY else []
        # All the keys, if they fit in memory.
        self.held: pa.Table | None = pa.concat_tables(held).combine_chunks() if held else None

    @cached_property
    def edges(self) -> pa.Array:
        """They cut the keys into ranges that fit in memory."""
        ordered, ranges = pa.concat_arrays(self._sample).sort(), self._bytes // _RANGE_BYTES + 1
        return ordered.take(pa.array([len(ordered) * number // ranges for number in range(1, ranges)], pa.int64()))

    @property
    def ranges(self) -> list[Spill]:
        self._ranges = self._ranges or self.in_ranges(self.edges, self.blocks)
        return self._ranges

    def clear(self) -> None:
        """Give back the room on disk."""
        for spill in self._ranges:
            spill.clear()

    def bad_keys(self) -> Iterable[BadKeys]:
        return self.faults_in(self.tables()) if self._has_empty or self._has_repeats() else ()

    def _has_repeats(self) -> bool:
        # Ascending keys are common, and cannot repeat.
        if self._ascends:
            return False
        shares = [[self.held]] if self.held is not None else (spill.read() for spill in self.ranges)
        return any(ordered_map(_repeats_in, shares))


def _repeats_in(tables: Iterable[pa.Table]) -> bool:
    """It stops at the first, so a key that comes a billion times does not fill the memory."""
    seen: list[pa.Array] = []
    for table in gathered(tables, _MOST_BYTES_IN_MEMORY):
        seen += _as_one(table).chunks
        if len(pa.chunked_array(seen).unique()) < sum(map(len, seen)):
            return True
    return False


def _is_empty(keys: pa.Table) -> pa.ChunkedArray:
    """A blank cell is null where its column has a type, and '' where it has none. Both must count alike."""
    tests = (
        pc.equal(pc.binary_length(values), 0).fill_null(True)
        if values.type in (pa.string(), pa.binary())
        else pc.is_null(values, nan_is_null=True)
        for values in keys.columns[:-1]
    )
    return reduce(pc.or_, tests)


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


def _faults(by_key: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Of sorted keys, those that are empty or repeat the one before, with the columns 'first' and 'earlier'."""
    last, first, start, seen = None, 0, 0, 0
    for table in by_key:
        keys, places, is_empty = contiguous(_as_one(table)), pa.arange(seen, seen + len(table)), _is_empty(table)
        before = pa.concat_arrays([pa.nulls(1, keys.type) if last is None else last, keys[:-1]])
        is_new = pc.not_equal(keys, before).fill_null(True)
        # A run of equal keys may have begun in an earlier table.
        firsts = pc.fill_null_forward(pc.if_else(is_new, contiguous(table["n"]), None)).fill_null(first)
        starts = pc.fill_null_forward(pc.if_else(is_new, places, None)).fill_null(start)
        last, first, start, seen = keys[-1:], firsts[-1].as_py(), starts[-1].as_py(), seen + len(table)
        for name, values in ("first", firsts), ("earlier", pc.subtract(places, starts)):
            table = table.append_column(name, pc.if_else(is_empty, None, values))
        yield table.filter(pc.or_(is_empty, pc.invert(is_new)))


def _refuse(keys: StoredRows, found: Iterable[BadKeys]) -> None:
    """With the first few that are empty, or else the first few that are repeated."""
    empty: list[str] = []
    # By the key's first row.
    shown, counts = dict[int, str](), dict[int, int]()
    empties = repeats = 0
    for bad in found:
        rows, seconds = bad.rows.filter(pc.invert(bad.is_repeat)), pc.indices_nonzero(pc.equal(bad.earlier, 1))
        empties, repeats = empties + len(rows), repeats + len(seconds)
        empty += (f"{row + 1:,}" for row in rows[: _MOST_SHOWN - len(empty)].to_pylist())
        for index in seconds[: _MOST_SHOWN - len(shown)].to_pylist():
            values = (f"{name}={_shown(bad.keys[name][index].as_py())}" for name in keys.types)
            shown[bad.firsts[index].as_py()] = ", ".join(values)
        counts = {first: counts.get(first, 1) + pc.equal(bad.firsts, first).true_count for first in shown}
    repeated = [f"{shown[first]} ({counts[first]:,} rows)" for first in sorted(shown)]
    owner = keys.origin.owner + (f" ({keys.origin.filename})" if keys.origin.filename else "")
    if empties:
        raise InputError(
            f"{owner} has an empty key ({', '.join(keys.types)}) in "
            f"row{'s' * (empties > 1)} {_listed(empty, empties, ', ')}, counted from 1.",
            remedy="Fill it in, or filter such rows out first.",
        )
    if repeats:
        raise InputError(
            f"{owner} has repeated keys: {_listed(repeated, repeats, '; ')}.",
            remedy="Remove the repeats, or add a column to the keys.",
        )


def _shown(value: object) -> str:
    return (repr(value) if isinstance(value, str | bytes) else str(value))[:_LONGEST_BOUND]


def _listed(shown: Sequence[str], total: int, separator: str) -> str:
    return separator.join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


def _meetings(feed: _Feed, table: _Keys) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Bounded shares of the table's keys, each after the feed's keys that may be among them."""
    if feed.held is not None:
        yield from ordered_map(lambda found: (found[1], table.read(found[0])), _candidates(table.blocks, feed.held))
    elif reached := _reached(feed, table):
        for ours, theirs in zip(feed.ranges, table.in_ranges(feed.edges, reached), strict=True):
            if ours and theirs:
                yield from zip(repeat(pa.concat_tables(ours.read())), gathered(theirs.read(), 4 * _RANGE_BYTES))
            theirs.clear()


def _scattered_on_disk(pairs: Iterable[pa.Table], rows: int, scratch: str) -> pa.ChunkedArray | None:
    """`_scattered` for any number of rows. The result is a file, which is paged in as it is used."""
    # The pairs come by key. Dealing them once more brings them into the feed's order.
    starts = range(0, rows, MOST_ROWS_IN_MEMORY)
    stretches = dealt(pairs, lambda found: pc.divide(found["feed"], starts.step), len(starts), scratch)
    path = os.path.join(scratch, f"matches-{os.urandom(8).hex()}.arrow")
    with pa.ipc.new_file(path, pa.schema({"n": pa.int64()})) as writer:
        for start, spill in zip(starts, stretches, strict=True):
            if (matches := _scattered(spill.read(), start, min(starts.step, rows - start))) is None:
                return None
            writer.write_table(pa.table({"n": matches}))
            spill.clear()
    return pa.ipc.open_file(pa.memory_map(path)).read_all()[0]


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


def _reached(feed: _Keys, table: _Keys) -> list[Block]:
    """The table's blocks whose bounds admit any key of the feed."""
    others = {block.first_row: block for block in table.blocks}
    # If keys are random, a few of them reach every block.
    few = (feed.read(block).slice(0, _SAMPLE_STEP) for block in feed.blocks[:1])
    tables = chain(few, gathered(feed.tables(), _MOST_BYTES_IN_MEMORY))
    while others and (keys := next(tables, None)) is not None:
        for block, _ in _candidates(list(others.values()), keys):
            del others[block.first_row]
    return [block for block in table.blocks if block.first_row not in others]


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
