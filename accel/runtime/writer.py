"""DatasetWriter: how a method makes a dataset, by row or by Arrow batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import DatasetUsageError, Setting
from accel.base.names import match_column, suggestion
from accel.datasets.accepting import ColumnRule, Refused
from accel.datasets.dataset import NO_DEFAULT, Dataset
from accel.datasets.linking import in_current_slices
from accel.datasets.manifest import DEFAULT, Column, Manifest
from accel.datasets.parts import columns_over
from accel.datasets.repeating import check_result
from accel.datasets.rows import StoredRows
from accel.datasets.slicing import check_sliceno, slice_of, slice_of_value
from accel.identity.credentials import hide_known
from accel.runtime.current import current_job
from accel.runtime.pending_rows import PendingRows


class DatasetWriter:
    """Make one in prepare or synthesis. In analysis, `DatasetWriter(name=...)` fetches one that prepare made."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> DatasetWriter:
        job = current_job("DatasetWriter")
        if job.sliceno is None:
            return super().__new__(cls)
        name, known = keywords.pop("name", DEFAULT), job.writers.by_name
        if arguments or keywords or name not in known:
            hint = "" if name in known else suggestion(name, known)
            raise DatasetUsageError(f"The writer {name!r} must be made in prepare for analysis to use it.{hint}")
        return known[name]

    def __init__(
        self,
        columns: Mapping[str, Any] | None = None,
        filename: str | None = None,
        hashlabel: str | None = None,
        hashlabel_override: bool = False,
        caption: str | None = None,
        previous: Any = None,
        name: str = DEFAULT,
        parent: Any = None,
        *,
        allow_missing_slices: bool = False,
    ) -> None:
        job = self._job = current_job("DatasetWriter")
        if job.sliceno is not None:
            return
        self.name = str(name)
        job.require_new_name(self.name)
        self.parent = Dataset(parent) if parent else None
        self.previous = previous if isinstance(previous, DatasetWriter) else Dataset(previous) if previous else None
        inherited = self.parent.manifest if self.parent else Manifest(columns=(), rows=0)
        if self.parent and hashlabel and hashlabel != inherited.hashlabel and not hashlabel_override:
            raise DatasetUsageError(
                f"Dataset {self.name!r} cannot have the hashlabel {hashlabel!r}: its parent has "
                f"{inherited.hashlabel!r}.",
                remedy=["If each row is in the right slice already, pass ", Setting("hashlabel_override", True), "."],
            )
        self.hashlabel = hashlabel if hashlabel_override else hashlabel or inherited.hashlabel
        self.filename = str(filename) if filename else inherited.filename
        self.caption = str(caption) if caption else inherited.caption
        self._allow_missing_slices = allow_missing_slices
        self._dataset: Dataset | None = None
        self._pending = PendingRows(job, self.name, key=self.hashlabel, keep_order=bool(self.parent))
        for column, kind in (columns or {}).items():
            self.add(column, kind)
        self._pending.declared_at_once = len(self._pending.rules)
        job.writers.by_name[self.name] = self

    def __reduce__(self) -> Any:
        raise self._pending.misuse("is a writer, which cannot be saved or returned. Return writer.finish() instead.")

    def add(self, colname: str, coltype: Any, default: Any = NO_DEFAULT, none_support: bool = False) -> None:
        """Declare a column. `default` takes the place of any value that it cannot hold. A type of None hides one."""
        pending = self._pending
        if pending.has_begun or self._job.sliceno is not None:
            raise pending.misuse(f"cannot get the column {colname!r} now. Add columns before analysis and any writing.")
        if colname in pending.rules:
            raise pending.misuse(f"already has a column {colname!r}.")
        if coltype is not None:
            pending.rules[colname] = ColumnRule.declared(colname, coltype, default, none_support)
        elif self.parent:
            pending.hidden.add(self.parent.column(colname).name)
        else:
            raise pending.misuse(f"has no parent whose column {colname!r} it could hide. Give the column a type.")
        if colname == self.hashlabel and colname in pending.rules and pending.rules[colname].is_encoded:
            raise pending.misuse(f"cannot be partitioned on {colname!r}: equal json or pickle values can differ.")

    @cached_property
    def write(self) -> Callable[..., None]:
        """`write(*values)` adds a row, with a value for each column in the order that they were declared.

        Values can also be given by their columns' names.
        """
        try:
            self._pending.check_order()
        except DatasetUsageError:
            return self._write_by_name_only
        return self._write_in_order

    def _write_by_name_only(self, /, *values: Any, **named: Any) -> None:
        if values:
            self._pending.check_order()
        self.write_dict(named)

    @cached_property
    def _write_in_order(self) -> Callable[..., None]:
        return self._pending.buffer.write

    def write_list(self, values: Iterable[Any]) -> None:
        self.write(*values)

    def write_dict(self, values: Mapping[str, Any]) -> None:
        rules = self._pending.rules
        if values.keys() != rules.keys():
            self._pending.check_names(list(values), len(self._pending.buffer))
        self._write_in_order(*map(values.__getitem__, rules))

    def write_batch(self, batch: Any) -> None:
        """Add a RecordBatch, a Table, a dict of arrays or an Arrow stream. The first may declare the columns."""
        if isinstance(batch, Mapping):
            self._pending.add_batch(list(batch), list(batch.values()))
        elif isinstance(batch, pa.Table | pa.RecordBatch):
            self._pending.add_batch(batch.column_names, batch.columns)
        elif hasattr(batch, "__arrow_c_stream__"):
            reader = pa.RecordBatchReader.from_stream(batch)
            self.write_batch(reader.schema.empty_table())
            for piece in reader:
                self.write_batch(piece)
        else:
            raise self._pending.misuse(f"takes a RecordBatch or a Table in write_batch, not {type(batch).__name__}.")

    def set_slice(self, sliceno: int) -> None:
        """Outside analysis, send the rows that follow to this slice."""
        check_sliceno(sliceno, self._job.store.slices)
        if self._job.sliceno not in (None, sliceno):
            raise self._pending.misuse(f"is bound to slice {self._job.sliceno} in this analysis.")
        self._pending.choose_slice(sliceno)

    def get_split_write(self) -> Callable[..., None]:
        """Outside analysis, a `write` that finds each row's slice itself."""
        self._pending.choose_slice(None)
        return self.write

    def get_split_write_list(self) -> Callable[[Iterable[Any]], None]:
        self._pending.choose_slice(None)
        return self.write_list

    def get_split_write_dict(self) -> Callable[[Mapping[str, Any]], None]:
        self._pending.choose_slice(None)
        return self.write_dict

    def hashcheck(self, value: Any) -> bool:
        """Whether a row with this value in its hashlabel belongs in the current slice."""
        pending = self._pending
        if self.hashlabel is None or pending.sliceno is None:
            raise pending.misuse("needs a hashlabel, and analysis or set_slice, for hashcheck.")
        if rule := pending.rules.get(self.hashlabel):
            try:
                value = rule.accept(value)
            except Refused as refusal:
                pending.refuse(rule.name, len(pending.buffer), refusal.reason)
        return slice_of_value(value, self._job.store.slices) == pending.sliceno

    def enable_hash_discard(self) -> None:
        """Drop the rows that belong in other slices, where they would be errors."""
        if self.hashlabel is None:
            raise self._pending.misuse("has no hashlabel to discard rows by.")
        self._pending.discard_strays = True

    def discard(self) -> None:
        self._job.refuse_in_analysis("Discarding a dataset")
        if self._dataset:
            raise self._pending.misuse("is finished, so it cannot be discarded.")
        self._close("discarded")

    def finish(self) -> Dataset:
        """Make the dataset now. Otherwise that happens when the job ends."""
        self._job.refuse_in_analysis("Finishing a dataset")
        waiting = [self]
        while isinstance(before := waiting[-1].previous, DatasetWriter) and not before._dataset:
            waiting.append(before)
        for writer in reversed(waiting):
            writer._dataset = writer._dataset or writer._publish()
        return Dataset(self._dataset)

    def _publish(self) -> Dataset:
        self._pending.settle()
        previous = self.previous._dataset if isinstance(self.previous, DatasetWriter) else self.previous
        self._pending.end_preview()
        self._job.finished_datasets[self.name] = self._job.write_manifest(self._manifest(), self.name, previous)
        dataset = check_result(Dataset(self._job, self.name))
        self._close("finished")
        return dataset

    def _preview(self) -> None:
        """Let later stages read what prepare has written, if that is a whole dataset. The writer stays open."""
        previous = self.previous
        if isinstance(previous, DatasetWriter):
            if not (previous._dataset or previous._pending.is_previewed):
                return
            previous = Dataset(self._job, previous.name)
        if self._pending.has_begun or self._pending.is_split or self._pending.visited:
            with suppress(DatasetUsageError):
                self._job.write_manifest(self._manifest(), self.name, previous)
                self._pending.begin_preview()

    def _manifest(self) -> Manifest:
        manifest = self._appended(self.parent) if self.parent else self._standalone()
        return replace(manifest, filename=hide_known(self.filename), caption=hide_known(self.caption))

    def _close(self, how: str) -> None:
        self._pending.end_preview()
        self._pending.end(how)
        if self._job.writers.by_name.get(self.name) is self:
            del self._job.writers.by_name[self.name]

    def _standalone(self) -> Manifest:
        pending = self._pending
        columns = self._own_columns()
        hashlabel = self.hashlabel if columns else None
        if hashlabel is not None and hashlabel not in pending.rules:
            raise pending.misuse(
                f"has no column {hashlabel!r} to be its hashlabel.{suggestion(hashlabel, pending.rules)}"
            )
        slice_rows = None
        if self._is_sliced or hashlabel is not None:
            slice_rows = self._slice_rows()
            missing = set(range(len(slice_rows))) - pending.visited
            if self._is_sliced and missing and not self._allow_missing_slices:
                raise pending.misuse(
                    f"has not been written in slice {min(missing)}.",
                    ["Call set_slice for each, or pass ", Setting("allow_missing_slices", True), "."],
                )
        rows = sum(written.rows for written in pending.written.values())
        return Manifest(columns=columns, rows=rows, hashlabel=hashlabel, slice_rows=slice_rows)

    def _appended(self, parent: Dataset) -> Manifest:
        pending = self._pending
        own = {column.name: column for column in self._own_columns()}
        if own or not pending.hidden:
            self._check_row_counts(parent)
        base = in_current_slices(parent, self._job) if own else parent.manifest
        columns = {name: column for name, column in base.by_name.items() if name not in pending.hidden} | own
        if not columns and base.columns:
            raise pending.misuse("would have no column left. Keep at least one.")
        hashlabel, slice_rows = self.hashlabel, base.slice_rows
        if hashlabel is not None and hashlabel not in columns:
            hashlabel = None if hashlabel in pending.hidden else match_column(hashlabel, columns, parent.full_id)
        if hashlabel is not None and (hashlabel in own or hashlabel != base.hashlabel):
            slice_rows = base.slice_rows if base.hashlabel is not None and base.slice_rows else parent.lines
            self._check_partitioning(columns[hashlabel], slice_rows)
        return replace(
            base,
            columns=list(columns.values()),
            hashlabel=hashlabel,
            slice_rows=slice_rows,
            details={},
            parents=[parent.full_id],
        )

    @property
    def _is_sliced(self) -> bool:
        return bool(self._pending.visited) and not self._pending.is_split

    def _slice_rows(self) -> list[int]:
        written = self._pending.written
        return [written[sliceno].rows if sliceno in written else 0 for sliceno in range(self._job.store.slices)]

    def _check_row_counts(self, parent: Dataset) -> None:
        pending = self._pending
        counts: Iterable[tuple[int | None, int, int]]
        if self._is_sliced:
            counts = zip(range(self._job.store.slices), self._slice_rows(), parent.lines, strict=True)
        else:
            counts = [(None, sum(written.rows for written in pending.written.values()), parent.manifest.rows)]
        for sliceno, rows, wanted in counts:
            if rows != wanted:
                reason = (
                    f"{rows:,} rows were written, but the parent {parent.full_id} has {wanted:,}. Write one for each."
                )
                raise pending.fault(next(iter(pending.rules), None), sliceno, min(rows, wanted), reason)

    def _check_partitioning(self, key: Column, slice_rows: Sequence[int]) -> None:
        keys, start = StoredRows.over(self._job.store, [key]), 0
        for sliceno, rows in enumerate(slice_rows):
            for block in keys.within([(start, start + rows)]).blocks():
                homes = slice_of(block.read(keep_dictionaries=True).column(0), len(slice_rows))
                if (position := pc.index(pc.equal(homes, sliceno), False).as_py()) >= 0:
                    reason = f"the value belongs in slice {homes[position]}, so this cannot be the hashlabel."
                    raise self._pending.fault(key.name, sliceno, block.first_row - start + position, reason)
            start += rows

    def _own_columns(self) -> list[Column]:
        pending = self._pending
        in_order = sorted(pending.written.items(), key=lambda item: item[0] or 0)
        types = {name: "int64" if rule.type == "number" else rule.type for name, rule in pending.rules.items()}
        types |= {name: "float64" for _, written in in_order for name in written.fractional}
        for sliceno, written in in_order:
            for name, (row, value) in written.long_integers.items():
                if types[name] == "float64":
                    reason = f"{value} is too long for a float, and other values are not whole. Use a decimal column."
                    raise pending.fault(name, sliceno, row, reason)
        columns = columns_over((part for _, written in in_order for part in written.parts), types)
        if pending.inferred:
            return columns
        return [replace(column, none_support=pending.rules[column.name].none_support) for column in columns]
