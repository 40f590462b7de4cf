"""Reading rows as Python values. The work is done a block at a time, and the rows are chained in C."""

from __future__ import annotations

import builtins
import inspect
import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, compress, islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from accel.base.errors import DatasetUsageError, Setting
from accel.base.names import find_column, match_column, suggestion
from accel.datasets import pickles
from accel.datasets.manifest import Column
from accel.datasets.porting import check_column_order
from accel.datasets.reading import Block
from accel.datasets.skipping import Range, SkipDataset, SkipSlice
from accel.datasets.slicing import check_sliceno, slice_blocks

if TYPE_CHECKING:
    from accel.datasets.dataset import Dataset

Function = Callable[..., Any]

_ARRAY_CODES = {pa.int32(): "i", pa.int64(): "q", pa.float32(): "f", pa.float64(): "d"}
_DECODERS: dict[str, Function] = {"json": json.loads, "pickle": pickles.loads}
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


@dataclass(frozen=True, kw_only=True)
class _Options:
    """The keyword arguments of the iterate methods. docs/datasets.md explains them."""

    hashlabel: str | None = None
    rehash: bool = False
    range: Mapping[str, tuple[Any, Any]] | None = None
    sloppy_range: bool = False
    translators: Function | Mapping[str, Any] | None = None
    filters: Function | Mapping[str, Function | None] | None = None
    pre_callback: Function | None = None
    post_callback: Function | None = None
    slice: builtins.slice | int | None = None
    status_reporting: bool = True


def iterate(
    links: Sequence[Dataset], sliceno: Any, columns: Any, options: Mapping[str, Any], *, newest: Dataset | None = None
) -> Iterator[Any]:
    """No `columns` means all those of `newest`, which is the last link unless given."""
    known = [field.name for field in fields(_Options)]
    for name in options.keys() - known:
        raise DatasetUsageError(f"iterate takes no argument {name!r}.{suggestion(name, known)}")
    if not links:
        return iter(())
    if not (columns or isinstance(columns, str)):
        columns = list((newest or links[-1]).columns)
        remedy = "Name the columns in the call, in the order that you take them."
        check_column_order(links[0].store.project, columns, sorted(columns), remedy)
    return _Iteration(links, None if sliceno == "roundrobin" else sliceno, columns, _Options(**options)).rows()


class _Iteration:
    def __init__(self, links: Sequence[Dataset], sliceno: int | None, columns: Any, options: _Options) -> None:
        if sliceno is not None:
            check_sliceno(sliceno, links[0].store.slices)
        if options.rehash and options.hashlabel is None:
            raise DatasetUsageError("rehash needs a hashlabel to partition on.")
        self._links, self._sliceno, self._options = links, sliceno, options
        self._bare = isinstance(columns, str)
        self._names: list[str] = [columns] if self._bare else list(columns)
        self._range = Range.parse(options.range)
        self._row_range = None if options.sloppy_range else self._range
        self._translators = self._by_position(options.translators, "translators")
        self._filters = self._by_position(options.filters, "filters")
        self._rows_to_skip = 0
        # A callback may be there to skip the links that lack a column.
        for link in () if options.pre_callback else links:
            if link.manifest.rows or (len(links) == 1 and link.manifest.columns):
                self._columns(link)
                self._rehash_on(link)

    def rows(self) -> Iterator[Any]:
        rows: Iterator[Any] = chain.from_iterable(self._pieces())
        translators, filters = self._options.translators, self._options.filters
        if callable(translators):
            rows = map(translators, rows)
            for position, keep in self._filters.items():
                rows = filter(_on_position(keep or bool, None if self._bare else position), rows)
        if callable(filters):
            rows = filter(filters, rows)
        return rows if self._options.slice is None else self._sliced(rows, self._options.slice)

    def _by_position(self, functions: Any, what: str) -> dict[int, Any]:
        if not isinstance(functions, Mapping):
            return {}
        owner = f"The iteration that {what} applies to"
        return {self._names.index(match_column(name, self._names, owner)): item for name, item in functions.items()}

    def _columns(self, link: Dataset) -> list[Column]:
        """The range's column, if rows are chosen by it, comes last."""
        return [link.column(name) for name in (*self._names, *([self._row_range.column] if self._row_range else ()))]

    def _rehash_on(self, link: Dataset) -> str | None:
        wanted = self._options.hashlabel
        if wanted is None or (link.hashlabel is not None and find_column(wanted, link.columns) == link.hashlabel):
            return None
        if self._options.rehash:
            return link.column(wanted).name
        actual = "is not hash partitioned" if link.hashlabel is None else f"is partitioned on {link.hashlabel!r}"
        raise DatasetUsageError(
            f"{link.full_id} {actual}, but {wanted!r} was asked for.",
            remedy=["Build dataset_hashpart, or pass ", Setting("rehash", True), "."],
        )

    def _pieces(self) -> Iterator[Iterable[Any]]:
        pre, post = _Callback(self._options.pre_callback), _Callback(self._options.post_callback)
        by_slice = self._sliceno is None and (pre.takes_slice or post.takes_slice)
        slices: Sequence[int | None] = range(self._links[0].store.slices) if by_slice else [self._sliceno]
        try:
            for link in self._links:
                if self._range and not (link.manifest.rows and self._range.touches(link.column(self._range.column))):
                    continue
                try:
                    pre.on_dataset(link)
                    for sliceno in slices:
                        try:
                            pre.on_slice(link, sliceno)
                        except SkipSlice:
                            continue
                        yield from self._pieces_of(link, sliceno)
                        post.on_slice(link, sliceno)
                except (SkipDataset, SkipSlice):
                    continue
                post.on_dataset(link)
        except StopIteration:
            pass
        self._report(None)

    def _report(self, text: str | None) -> None:
        if self._options.status_reporting and (host := self._links[0].host):
            host.report_reading(text)

    def _blocks(self, link: Dataset, sliceno: int | None) -> list[Block]:
        if not link.manifest.rows:
            return []
        return slice_blocks(link, self._columns(link), sliceno, rehash_on=self._rehash_on(link))

    def _pieces_of(self, link: Dataset, sliceno: int | None) -> Iterator[Iterable[Any]]:
        within = self._row_range
        for block in self._blocks(link, sliceno):
            if self._rows_to_skip >= block.rows:
                self._rows_to_skip -= block.rows
            elif not within or within.touches_run(block.runs[-1]):
                self._report(f"Reading {link.full_id}, row {block.first_row:,} of {link.manifest.rows:,}")
                table = block.read(keep_dictionaries=True).slice(self._rows_to_skip)
                self._rows_to_skip = 0
                arrays = (within.rows_of(table) if within else table).columns
                types = (link.column(name).type for name in self._names)
                yield self._joined(list(map(python_values, arrays, types)))

    def _joined(self, columns: list[Iterable[Any]]) -> Iterable[Any]:
        for position, change in self._translators.items():
            columns[position] = map(change.get if isinstance(change, Mapping) else change, columns[position])
        verdicts = []
        for position, keep in () if callable(self._options.translators) else self._filters.items():
            columns[position] = list(columns[position])
            verdicts.append((keep or bool, columns[position]))
        rows = columns[0] if self._bare else zip(*columns, strict=False)
        # Each filter sees only the rows that those before it kept, so that one can guard the next.
        while verdicts:
            keep, values = verdicts.pop(0)
            kept = list(map(keep, values))
            rows = compress(rows, kept)
            verdicts = [(later, compress(others, kept)) for later, others in verdicts]
        return rows

    def _sliced(self, rows: Iterator[Any], wanted: slice | int) -> Iterator[Any]:
        options = self._options
        wanted = wanted if isinstance(wanted, slice) else slice(wanted, None)
        ends = [end for end in (wanted.start, wanted.stop) if end is not None]
        if wanted.step is not None and wanted.step < 1:
            raise DatasetUsageError(f"slice cannot have the step {wanted.step}: rows are read forwards.")
        if options.filters or self._range or options.pre_callback or options.post_callback:
            if any(end < 0 for end in ends):
                raise DatasetUsageError("slice cannot count from the end along with filters, range or callbacks.")
            return islice(rows, wanted.start, wanted.stop, wanted.step)
        total = sum(block.rows for link in self._links for block in self._blocks(link, self._sliceno))
        start, stop, step = wanted.indices(total)
        if start > stop or any(abs(end) > total for end in ends):
            raise DatasetUsageError(f"{wanted} does not lie within the {total:,} rows that there are.")
        self._rows_to_skip = start
        return islice(rows, 0, stop - start, step)


class _Callback:
    """Called for each dataset or, if it needs two arguments, for each slice of each."""

    def __init__(self, function: Function | None) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values() if function else ()
        self.takes_slice = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 2

    def on_dataset(self, link: Dataset) -> None:
        if self._function and not self.takes_slice:
            self._function(link)

    def on_slice(self, link: Dataset, sliceno: int | None) -> None:
        if self._function and self.takes_slice:
            self._function(link, sliceno)


def _on_position(keep: Function, position: int | None) -> Function:
    return keep if position is None else lambda row: keep(row[position])


def python_values(values: pa.ChunkedArray, type_name: str) -> Iterable[Any]:
    """No Python code is run for each row where that can be avoided."""
    chunks = [_values(chunk) for chunk in values.chunks if len(chunk)]
    found = chunks[0] if len(chunks) == 1 else chain.from_iterable(chunks)
    # Decoded for each row, even from a dictionary: the caller may change what it gets.
    return _mapped(_DECODERS[type_name], found, values.null_count) if type_name in _DECODERS else found


def _values(values: pa.Array) -> Iterable[Any]:
    kind, nulls = values.type, values.null_count
    if pa.types.is_dictionary(kind):
        if len(values.dictionary) > len(values):
            return _values(values.dictionary_decode())
        distinct = [*_values(values.dictionary), None]
        return map(distinct.__getitem__, _values(values.indices.fill_null(-1) if nulls else values.indices))
    if kind in _ARRAY_CODES and not nulls:
        width = kind.byte_width
        numbers = array(_ARRAY_CODES[kind])
        numbers.frombytes(values.buffers()[1].slice(values.offset * width, len(values) * width))
        return numbers
    # Arrow's own conversion of the types below is five to twenty times slower.
    if pa.types.is_date(kind):
        import pyarrow.compute as pc

        return _mapped(date.fromordinal, _values(pc.add(values.view(pa.int32()), _EPOCH_ORDINAL)), nulls)
    if pa.types.is_timestamp(kind):
        import pyarrow.compute as pc

        texts = values.view(pa.timestamp("us")).cast(pa.string())
        texts = pc.binary_join_element_wise(texts, "Z", "") if kind.tz else texts
        return _mapped(datetime.fromisoformat, texts.to_pylist(), nulls)
    if pa.types.is_time(kind) or pa.types.is_decimal(kind):
        parse = time.fromisoformat if pa.types.is_time(kind) else Decimal
        return _mapped(parse, values.cast(pa.string()).to_pylist(), nulls)
    return list(values.to_pylist())


def _mapped(function: Callable[[Any], Any], values: Iterable[Any], nulls: int) -> Iterable[Any]:
    return (None if value is None else function(value) for value in values) if nulls else map(function, values)
