"""Choosing rows from datasets, in order: by pattern, uniqueness, count and nearness to a match."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.names import find_column, match_column
from accel.base.parallel import ordered_map
from accel.convert.texts import as_texts, joined
from accel.datasets.dataset import Dataset
from accel.datasets.reading import Block, Gathered, gathered
from accel.query.searching import Search, no_rows

Result = TypeVar("Result")

# With this many columns read for each one searched, searching twice costs little.
_WORTH_A_LOOK = 30


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which rows and columns are wanted. Column names are as the user typed them."""

    columns: Sequence[str] = ()
    allow_missing: bool = False
    # None reads each dataset whole, without telling its slices apart.
    slices: Sequence[int] | None = None
    # Without it, rows of several datasets and slices may come together, as if all were of the first.
    with_origins: bool = True
    search: Search | None = None
    search_columns: Sequence[str] = ()
    invert: bool = False
    # Empty means the shown columns, and None that repeats are kept.
    unique: Sequence[str] | None = None
    max_count: int | None = None
    before: int = 0
    after: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Scope:
    """A dataset, with the selection's columns as that dataset spells them."""

    dataset: Dataset
    shown: Sequence[str]
    searched: Sequence[str]
    unique: Sequence[str]

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {name: column.type for name, column in self.dataset.columns.items()}

    @cached_property
    def stored(self) -> list[str]:
        """The columns to read."""
        return [name for name in dict.fromkeys([*self.shown, *self.searched, *self.unique]) if name in self.kinds]

    @cached_property
    def columns(self) -> object:
        """Equal for scopes whose rows can be treated alike."""
        return self.shown, self.searched, self.unique, [(name, self.kinds[name]) for name in self.stored]

    def without_rows(self) -> "Found":
        table = pa.table({name: pa.nulls(0) for name in self.stored})
        return Found(self, 0, table, pa.arange(0, 0), no_rows(0))


@dataclass(frozen=True)
class Found:
    """Rows of one slice. `numbers` counts from the start of the dataset; `hits` marks those that match."""

    scope: Scope
    sliceno: int | None
    table: pa.Table
    numbers: pa.Array
    hits: pa.Array

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> pa.ChunkedArray | pa.Array:
        return self.table[name] if name in self.scope.kinds else pa.nulls(len(self))

    def where(self, mask: pa.Array) -> "Found":
        if mask.true_count in (0, len(self)):
            return self.part(0, mask.true_count)
        table = self.table.filter(mask) if self.table.num_columns else self.table
        return replace(self, table=table, numbers=self.numbers.filter(mask), hits=self.hits.filter(mask))

    def part(self, start: int, stop: int) -> "Found":
        return replace(self, table=self.table[start:stop], numbers=self.numbers[start:stop], hits=self.hits[start:stop])


_Owned = tuple[tuple[Scope, int | None], Block | Gathered]


def scopes_of(datasets: Iterable[Dataset], selection: Selection) -> list[Scope]:
    """Match every column name before a row is read, so that a mistake never cuts the output short."""
    scopes: list[Scope] = []
    for dataset in datasets:
        shown = _spelled(selection.columns, dataset, selection) or _all_columns(dataset, scopes)
        searched = _spelled(selection.search_columns, dataset, selection) or shown
        unique = _spelled(selection.unique or (), dataset, selection) or shown
        present = [name for name in searched if name in dataset.manifest.by_name]
        if shown:
            scopes.append(Scope(dataset=dataset, shown=shown, searched=present, unique=unique))
    return scopes


def select(scopes: Iterable[Scope], selection: Selection, finish: Callable[[Found], Result]) -> Iterator[Result]:
    """`finish` of each run of chosen rows, in order. It runs on several threads."""

    def read(owned: _Owned) -> Found:
        (scope, sliceno), block = owned
        return _searched(scope, sliceno, block, selection)

    def finish_hits(owned: _Owned) -> list[Result]:
        (scope, _), block = owned
        if _is_ruled_out(scope, block, selection):
            return []
        rows = read(owned)
        return [finish(rows.where(rows.hits))] if rows.hits.true_count else []

    slices: Sequence[int | None] = [None] if selection.slices is None else selection.slices
    blocks = (
        ((scope, sliceno), block)
        for scope in scopes
        for sliceno in slices
        for block in scope.dataset.blocks(scope.stored, sliceno)
    )
    has_context = selection.before or selection.after
    work: Iterable[_Owned] = (
        blocks if selection.with_origins or has_context else gathered(blocks, lambda owner: owner[0].columns)
    )
    if selection.unique is None and selection.max_count is None and not has_context:
        return (result for results in ordered_map(finish_hits, work) for result in results)
    runs = ordered_map(read, work)
    if selection.unique is not None:
        runs = _first_occurrences(runs)
    if selection.max_count is not None:
        runs = _limited(runs, selection.max_count, selection.after)
    return ordered_map(finish, filter(len, _with_context(runs, selection.before, selection.after)))


def _spelled(typed: Sequence[str], dataset: Dataset, selection: Selection) -> list[str]:
    columns = dataset.manifest.by_name
    if selection.allow_missing:
        return [find_column(name, columns) or name for name in typed]
    return [match_column(name, columns, dataset) for name in typed]


def _all_columns(dataset: Dataset, earlier: Sequence[Scope]) -> list[str]:
    """In the order of the dataset before it if they are the same columns, so that fields keep their place."""
    names = list(dataset.manifest.by_name)
    return list(earlier[-1].shown) if earlier and set(names) == set(earlier[-1].shown) else names


def _searched(scope: Scope, sliceno: int | None, block: Block | Gathered, selection: Selection) -> Found:
    table = block.read(keep_dictionaries=True)
    hits = _hits(table, _deciding(scope, selection), block.rows, selection)
    return Found(scope, sliceno, table, pa.arange(block.first_row, block.first_row + block.rows), hits)


def _deciding(scope: Scope, selection: Selection) -> dict[str, str]:
    """The columns in which there can be a match, with their types."""
    search = selection.search
    possible = {kind for kind in set(scope.kinds.values()) if search and search.may_match(kind)}
    return {name: scope.kinds[name] for name in scope.searched if scope.kinds[name] in possible}


def _hits(table: pa.Table, kinds: Mapping[str, str], rows: int, selection: Selection) -> pa.Array:
    hits = selection.search.in_table(table, kinds, rows) if selection.search else no_rows(rows)
    return pc.invert(hits) if selection.invert or not selection.search else hits


def _is_ruled_out(scope: Scope, block: Block | Gathered, selection: Selection) -> bool:
    """Where few of many columns decide, a look at those alone can save reading the others."""
    kinds = _deciding(scope, selection)
    if isinstance(block, Gathered) or not selection.search or len(scope.stored) < _WORTH_A_LOOK * len(kinds):
        return False
    if not kinds:
        return not selection.invert
    deciding = block.select(place for place, name in enumerate(scope.stored) if name in kinds)
    return not _hits(deciding.read(keep_dictionaries=True), kinds, block.rows, selection).true_count


def _first_occurrences(runs: Iterable[Found]) -> Iterator[Found]:
    seen: set[bytes] = set()
    for rows in runs:
        keys = _keys(rows.where(rows.hits))
        new = [key for key in keys.unique().to_pylist() if key not in seen]
        seen.update(new)
        firsts = pc.index_in(pa.array(new, pa.binary()), keys)
        is_first = pc.is_in(pa.arange(0, len(keys)), firsts.cast(pa.int64()))
        yield replace(rows, hits=pc.replace_with_mask(rows.hits, rows.hits, is_first))


def _keys(rows: Found) -> pa.Array:
    """Bytes that are equal only for rows that print the same in the unique columns."""
    pieces = []
    for name in rows.scope.unique:
        texts = as_texts(rows.column(name), rows.scope.kinds.get(name, ""))
        pieces += [pc.binary_length(texts).cast(pa.string()), texts]
    return joined(*pieces, separator=":").view(pa.binary())


def _limited(runs: Iterable[Found], count: int, after: int) -> Iterator[Found]:
    """Only the first `count` hits, and no more reading than the rows after the last one need."""
    if not count:
        return
    for rows in runs:
        end = 0
        if rows.hits.true_count < count:
            count -= rows.hits.true_count
            yield rows
            continue
        if count:
            end, count = pc.indices_nonzero(rows.hits)[count - 1].as_py() + 1, 0
            yield rows.part(0, end)
        rest = rows.part(end, end + after)
        yield replace(rest, hits=no_rows(len(rest)))
        after -= len(rest)
        if not after:
            return


def _with_context(runs: Iterable[Found], before: int, after: int) -> Iterator[Found]:
    """The hits and the rows near them in the same dataset."""
    scope, last_hit = None, None
    # Rows not yet shown, which a hit in a later run may still call for.
    waiting: list[Found] = []
    for rows in filter(len, runs):
        if rows.scope is not scope:
            scope, last_hit, waiting = rows.scope, None, []
        marks = pc.if_else(rows.hits, rows.numbers, None)
        previous = pc.fill_null_forward(marks).fill_null(pa.scalar(last_hit, pa.int64()))
        follows = pc.less_equal(pc.subtract(rows.numbers, previous), after)
        precedes = pc.less_equal(pc.subtract(pc.fill_null_backward(marks), rows.numbers), before)
        near = pc.or_kleene(follows, precedes).fill_null(False)
        if rows.hits.true_count:
            earliest = pc.min(marks).as_py() - before
            yield from (held.where(pc.greater_equal(held.numbers, earliest)) for held in waiting)
            last_hit, waiting = previous[-1].as_py(), []
        yield rows.where(near)
        reach = rows.numbers[-1].as_py() - before
        waiting = [held for held in waiting if held.numbers[-1].as_py() > reach]
        if unshown := rows.where(pc.and_not(pc.greater(rows.numbers, reach), near)):
            waiting.append(unshown)
