"""The rows of one dataset on their way to parts: collecting them, converting them, and sending them to slices."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import DatasetUsageError, Remedy
from accel.base.names import suggestion
from accel.datasets.accepting import NUMBER, ColumnRule, Refused
from accel.datasets.cutting import scale_for
from accel.datasets.manifest import manifest_path
from accel.datasets.porting import check_column_order
from accel.datasets.slicing import slice_of
from accel.datasets.types import storable_type, type_name
from accel.runtime.sinks import Sink, Written

if TYPE_CHECKING:
    from accel.runtime.running_job import RunningJob

_FIRST_ROWS = 16
_MOST_BUFFERED_ROWS = 1 << 15
# As Arrow holds them. The same values as Python objects take several times as much.
_BUFFERED_BYTES = 1 << 20
_BUFFERED_BYTES_IN_ALL = 16 << 20


class RowBuffer:
    """Collects rows at the least cost for each, to be converted a batch at a time.

    `write` stays the same function for a writer's whole life, because methods keep it in a local.
    """

    def __init__(
        self,
        rules: Sequence[ColumnRule],
        full: Callable[[], None],
        refuse: Callable[[str | None, int, str], NoReturn],
        check_names: Callable[[Sequence[str], int], None],
    ) -> None:
        """`refuse` takes a column's name, a row's position in the buffer, and the reason."""
        self._rules, self._refuse, self._check_names = rules, refuse, check_names
        # Row after row, flat: a tuple for each would keep the garbage collector busy.
        self._values: list[Any] = []
        self._limit = _FIRST_ROWS * len(rules)
        values, width = self._values, len(rules)
        encoded = [position for position, rule in enumerate(rules) if rule.is_encoded]

        def write(*row: Any, **named: Any) -> None:
            if named or len(row) != width:
                row = self._completed(row, named)
            values.extend(self._captured(list(row), encoded) if encoded else row)
            if len(values) >= self._limit:
                full()

        self.write = write

    def __len__(self) -> int:
        return len(self._values) // len(self._rules)

    def take(self) -> list[list[Any]]:
        """The values of each column. They leave the buffer."""
        # Another thread may add rows meanwhile.
        width, end = len(self._rules), len(self._values)
        columns = [self._values[position:end:width] for position in range(width)]
        del self._values[:end]
        return columns

    def hold(self, rows: int) -> None:
        """Call `full` at this many rows from now on."""
        self._limit = rows * len(self._rules)

    def _captured(self, row: list[Any], positions: Sequence[int]) -> list[Any]:
        for position in positions:
            try:
                row[position] = self._rules[position].capture(row[position])
            except Refused as refusal:
                self._refuse(self._rules[position].name, len(self), refusal.reason)
        return row

    def _completed(self, row: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names, given = [rule.name for rule in self._rules], len(row)
        if not named or given > len(names):
            reason = f"{given} value{'s' * (given != 1)} came for the columns {', '.join(map(repr, names))}."
            self._refuse(names[given] if given < len(names) else None, len(self), reason)
        if named.keys() != set(names[given:]):
            self._check_names([*names[:given], *named], len(self))
        return (*row, *map(named.__getitem__, names[given:]))


class PendingRows:
    """Rows are written either to a chosen slice, or split: by their hash if `key` is set, else kept in order.

    `written` has an entry for each slice, or one under None for rows that are kept in order.
    """

    def __init__(self, job: RunningJob, name: str, *, key: str | None, keep_order: bool) -> None:
        self._job, self._name, self._key, self._keep_order = job, name, key, keep_order
        self.rules: dict[str, ColumnRule] = {}
        self.hidden: set[str] = set()
        self.declared_at_once = 0
        self.inferred = False
        self.sliceno: int | None = None
        self.visited: set[int] = set()
        self.is_split = False
        self.discard_strays = False
        # Whether the rows so far can be read as a dataset.
        self.is_previewed = False
        self.written: dict[int | None, Written] = {}
        self._sinks: dict[int | None, Sink] = {}
        self._offered: Counter[int | None] = Counter()
        self._buffer: RowBuffer | None = None
        self._failure: DatasetUsageError | None = None

    @property
    def has_begun(self) -> bool:
        return self._buffer is not None or bool(self._offered)

    @property
    def buffer(self) -> RowBuffer:
        with self._job.writers.lock:
            if self._buffer is None:
                if not self.rules:
                    raise self.misuse("has no columns. Declare them with columns= or add() before writing rows.")
                self._buffer = RowBuffer(list(self.rules.values()), self._flush, self.refuse, self.check_names)
                if self._failure or self.is_previewed or self._job.writers.are_stranded:
                    self.check_next_row()
            return self._buffer

    def check_order(self) -> None:
        """Before values are written by position."""
        remedy = "Declare the columns with add(), in the order that you write them."
        try:
            check_column_order(self._job.store.project, list(self.rules), self._their_order, remedy)
        except DatasetUsageError as error:
            raise error.within(f"Dataset {self._name!r}") from None

    def check_next_row(self) -> None:
        """Writing a row checks nothing until the buffer is full."""
        if self._buffer is not None:
            self._buffer.hold(0)

    def misuse(self, problem: str, remedy: Remedy = ()) -> DatasetUsageError:
        return DatasetUsageError(f"Dataset {self._name!r} {problem}", remedy=remedy)

    def fault(self, column: str | None, sliceno: int | None, row: int, reason: str) -> DatasetUsageError:
        where = "" if column is None else f"column {column!r}, "
        of_slice = "" if sliceno is None else f" of slice {sliceno}"
        return DatasetUsageError(reason, place=f"Dataset {self._name!r}, {where}row {row}{of_slice}")

    def refuse(self, column: str | None, position: int, reason: str) -> NoReturn:
        """`position` counts from the first row that has not been converted."""
        raise self.fault(column, self.sliceno, self._offered[self.sliceno] + position, reason) from None

    def choose_slice(self, sliceno: int | None) -> None:
        """None is for split writes."""
        self._flush()
        if self.is_split if sliceno is not None else self.sliceno is not None or self._job.sliceno is not None:
            raise self._mixed()
        self.sliceno, self.is_split = sliceno, sliceno is None
        self.visited.update(() if sliceno is None else [sliceno])

    def add_batch(self, names: Sequence[str], columns: Sequence[Any]) -> None:
        """A list is judged as rows are, once its column is declared. Anything else goes through Arrow."""
        with self._job.writers.lock:
            self._add_batch(names, columns)

    def _add_batch(self, names: Sequence[str], columns: Sequence[Any]) -> None:
        self._flush()
        given = {name: self._as_column(name, values) for name, values in zip(names, columns, strict=True)}
        if not self.rules:
            self._infer(pa.schema((name, values.type) for name, values in given.items()))
        self.check_names(names, 0)
        rows = max(map(len, columns), default=0)
        for name, values in given.items():
            if len(values) < rows:
                self.refuse(name, len(values), f"its value is missing: the batch has {rows:,} rows in other columns.")
        if rows:
            self._convert(ColumnRule.from_column, [given[name] for name in self.rules], by_position=False)

    def _as_column(self, name: str, values: Any) -> Any:
        if self.rules and isinstance(values, list):
            return values
        try:
            column = values if isinstance(values, pa.ChunkedArray) else pa.table({name: values}).column(0)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise self.misuse(f"cannot take the values of column {name!r}: {error}. Declare its type.") from None
        if not pa.types.is_primitive(column.type):
            return column
        # A copy: Arrow shares numbers with NumPy, and the method may fill its array again before they are stored.
        return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in column.chunks], column.type)

    def check_names(self, names: Sequence[str], position: int) -> None:
        for name in self.rules:
            if name not in names:
                self.refuse(name, position, f"its value is missing.{suggestion(name, set(names) - set(self.rules))}")
        for name in names:
            if name not in self.rules or names.count(name) > 1:
                problem = "it is given twice" if name in self.rules else "the writer has no such column"
                self.refuse(name, position, f"{problem}.")

    def send_rest(self) -> None:
        """Start what `settle` waits for, so that the last parts of all slices and writers are made side by side."""
        self._flush()
        for sink in self._sinks.values():
            sink.send_rest()

    def settle(self) -> None:
        """Write out every row so far."""
        self.send_rest()
        sinks, self._sinks = self._sinks, {}
        for sliceno, sink in sinks.items():
            self.written.setdefault(sliceno, Written()).extend(sink.close())

    def begin_preview(self) -> None:
        self.is_previewed = True
        self.check_next_row()

    def end_preview(self) -> None:
        """At the next row, since the dataset would lack it. Other slices go on reading what prepare wrote."""
        if self.is_previewed and self._job.sliceno is None:
            self.is_previewed = False
            os.unlink(manifest_path(self._job.attempt.folder, self._name))

    def end(self, how: str) -> None:
        self._fail(self.misuse(f"is {how}, so it takes no more rows."))

    def enter_slice(self, sliceno: int) -> None:
        self.sliceno, self.written = sliceno, {}

    def handover(self) -> dict[str, Any]:
        self.settle()
        written = self.written.get(self.sliceno)
        inferred = [[rule.name, rule.type] for rule in self.rules.values()] if self.inferred else []
        return {"written": written and vars(written), "inferred": inferred}

    def take_over(self, sliceno: int, state: dict[str, Any]) -> None:
        self.visited.add(sliceno)
        if rules := {name: ColumnRule(name, kind, none_support=True) for name, kind in state["inferred"]}:
            if self.rules and rules != self.rules:
                first, second = ({name: rule.type for name, rule in own.items()} for own in (self.rules, rules))
                raise self.misuse(f"got {second} from slice {sliceno}, but {first} before. Declare its columns.")
            self.rules, self.inferred = self.rules or rules, True
        if state["written"]:
            self.end_preview()
            self.written.setdefault(sliceno, Written()).extend(Written.received(state["written"]))
            self._offered[sliceno] = self.written[sliceno].rows

    def _infer(self, schema: pa.Schema) -> None:
        for column in schema:
            try:
                kind = type_name(storable_type(column.type))
            except DatasetUsageError as error:
                self.refuse(column.name, 0, str(error))
            self.rules[column.name] = ColumnRule(column.name, kind, none_support=True)
        self.inferred = True

    def _flush(self) -> None:
        if self._failure:
            raise self._failure
        if self._job.writers.are_stranded:
            raise self.misuse("cannot be written from another process. Return the rows from it, or use analysis.")
        with self._job.writers.lock:
            if self._buffer is None or not (rows := len(self._buffer)):
                return
            columns = self._buffer.take()
            size = self._convert(ColumnRule.from_values, columns, by_position=True)
            room = min(
                _BUFFERED_BYTES * scale_for(len(columns)), _BUFFERED_BYTES_IN_ALL // len(self._job.writers.by_name)
            )
            self._buffer.hold(max(1, min(rows * room // max(size, 1), 8 * rows, _MOST_BUFFERED_ROWS)))

    def _convert(self, convert: Callable[[ColumnRule, Any], Any], columns: Sequence[Any], *, by_position: bool) -> int:
        """Returns the size in bytes."""
        self.end_preview()
        with self._no_rows_lost():
            arrays, refusals = [], []
            for rule, values in zip(self.rules.values(), columns, strict=True):
                try:
                    arrays.append(convert(rule, values))
                except Refused as refusal:
                    refusals.append((rule.name, refusal.position, refusal.reason))
            if refusals:
                name, position, reason = min(refusals, key=lambda refusal: refusal[1])
                self.refuse(name, position, reason + (self._order_hint(columns, len(refusals)) if by_position else ""))
            table = pa.Table.from_arrays(arrays, names=list(self.rules))
            for sliceno, rows in self._routed(table):
                if sliceno not in self._sinks:
                    self._sinks[sliceno] = Sink(self._job.writers.pool)
                self._sinks[sliceno].add(rows)
            self._offered[self.sliceno] += table.num_rows
        return int(table.nbytes)

    @property
    def _their_order(self) -> list[str]:
        """The Accelerator's: the `columns` dict sorted, then each column that was added."""
        names = list(self.rules)
        return [*sorted(names[: self.declared_at_once]), *names[self.declared_at_once :]]

    def _fit(self, order: Sequence[str], columns: Sequence[Any]) -> bool:
        try:
            for name, values in zip(order, columns, strict=True):
                self.rules[name].from_values(values)
        except Refused:
            return False
        return True

    def _order_hint(self, columns: Sequence[Any], refused: int) -> str:
        declared = f" Values go to the columns as declared: {', '.join(self.rules)}."
        if (theirs := self._their_order) != list(self.rules) and self._fit(theirs, columns):
            return (
                f"{declared} These values would fit sorted order, which the Accelerator uses. "
                f"If that is meant, declare the columns as {', '.join(theirs)}."
            )
        return declared if refused > 1 and list(self.rules) != sorted(self.rules) else ""

    @contextmanager
    def _no_rows_lost(self) -> Iterator[None]:
        """A bad value takes its whole batch with it, so the job must fail even if the method catches the error."""
        try:
            yield
        except Exception as error:
            self._fail(error if isinstance(error, DatasetUsageError) else self.misuse(f"lost rows: {error}"))
            raise

    def _fail(self, failure: DatasetUsageError) -> None:
        self._failure = failure
        self.check_next_row()

    def _routed(self, table: pa.Table) -> Iterator[tuple[int | None, pa.Table]]:
        if self.sliceno is None:
            if not self.is_split and any(written.rows for written in self.written.values()):
                raise self._mixed()
            self.is_split = True
        elif self.is_split:
            raise self._mixed()
        if self._key not in self.rules or (self.sliceno is None and self._keep_order):
            yield self.sliceno, table
            return
        homes = self._homes(table[self._key])
        if self.sliceno is None:
            for home in homes.unique().to_pylist():
                yield home, table.filter(pc.equal(homes, home))
            return
        belongs = pc.equal(homes, self.sliceno)
        if belongs.false_count and not self.discard_strays:
            position = pc.index(belongs, False).as_py()
            remedy = "Test values with hashcheck, or call enable_hash_discard or get_split_write."
            self.refuse(self._key, position, f"the value belongs in slice {homes[position]}. {remedy}")
        yield self.sliceno, table.filter(belongs) if belongs.false_count else table

    def _homes(self, keys: pa.ChunkedArray) -> pa.Array:
        slices = self._job.store.slices
        if keys.type != NUMBER:
            return slice_of(keys, slices)
        # A null is in slice 0, and each value is null in one of the fields.
        return pc.add(*(slice_of(field, slices) for field in keys.flatten()))

    def _mixed(self) -> DatasetUsageError:
        return self.misuse("cannot take both split writes and writes to a slice, as in analysis. Use one style.")
