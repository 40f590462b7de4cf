"""The rows of a piecewise method: the pieces that its function gets, and what is made of its answers."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from accel.base.errors import DatasetUsageError
from accel.base.names import find_column
from accel.base.wording import counted
from accel.datasets import pickles
from accel.datasets.combining import Link, joined_columns, rows_in
from accel.datasets.manifest import Column, pack_columns, unpack_columns
from accel.datasets.origins import Origin
from accel.datasets.parts import columns_over
from accel.datasets.rows import StoredRows
from accel.datasets.types import arrow_type, storable, type_name
from accel.identity.hashing import hash_bytes
from accel.jobs.job import revive_arguments
from accel.methods.catalogue import call_with
from accel.methods.piece_steps import PREVIOUS, SOURCE, PieceStep
from accel.ops.chains import depend_on_lines, new_rows
from accel.runtime.results import AnalysisResults
from accel.runtime.running_job import RunningJob
from accel.store.pieces import PICKLE_SUFFIX
from accel.store.record import damaged
from accel.store.staging import stage_object

# Raise it when a piece's value changes its form or meaning: Accel's own code is not in the key of a user's method.
_FORMAT = 1


class PiecewiseWork:
    """Is a runtime.piece_runs.Work."""

    def __init__(self, step: PieceStep, job: RunningJob) -> None:
        self._step, self._job, self._store = step, job, job.store
        # Handles of our own, so that whatever the method does with its handles is seen.
        given = revive_arguments(job.store.setup(job).arguments, job.store)["datasets"]
        self._previous = given.get(PREVIOUS)
        self._rows = rows = new_rows(given[SOURCE], self._previous)
        self._names = list(dict.fromkeys(map(rows.name, step.reads or rows.types)))
        self._pieces = list(rows.pieces(self._names))
        self.inputs = [[_FORMAT, piece.content, self._names] for piece in self._pieces]
        if not self._pieces and step.kind != "value":
            # Only the function can tell which columns it gives.
            self.inputs = [[_FORMAT, [(name, rows.types[name]) for name in self._names]]]

    def place(self, index: int) -> str:
        if not self._pieces:
            return "an empty piece, since the source has no rows"
        piece = self._pieces[index]
        return f"the piece of {counted(piece.rows, 'row')} that starts at {self._rows.place(piece.first_row)}"

    def compute(self, index: int, arguments: Mapping[str, Callable[[], Any]]) -> Any:
        if self._pieces:
            table = self._pieces[index].needed.read().select(self._names)
        else:
            table = pa.schema([(name, arrow_type(self._rows.types[name])) for name in self._names]).empty_table()
        function = self._step.function
        bound = partial(function, table)
        bound.__name__ = function.__name__  # type: ignore[attr-defined]
        answer = call_with(bound, dict(arguments))
        if self._step.kind == "value":
            return self._pickled(answer)
        made = _as_table(answer, function.__name__, table.num_rows if self._step.kind == "columns" else None)
        types = {field.name: type_name(field.type) for field in made.schema}
        return pack_columns(columns_over(self._job.write_parts([made]) if made.num_rows else [], types))

    def _pickled(self, answer: Any) -> str:
        pickles.dump(answer, file := io.BytesIO())
        data = file.getvalue()
        for name in "root", "input":
            if os.fsencode(getattr(self._store.project, name)) in data:
                self._store.setting(name)
        return stage_object(self._store, self._job.attempt.objects, data, PICKLE_SUFFIX)

    def _unpickled(self, digest: str) -> Any:
        with open(path := self._store.object_path(digest, PICKLE_SUFFIX), "rb") as file:
            data = file.read()
        if hash_bytes(data) != digest:
            raise damaged(path)
        return pickles.loads(data)

    def finish(self, values: Sequence[Any]) -> Iterator[Any] | None:
        """Makes the job's dataset, or gives `analysis_res`."""
        if self._step.kind == "value":
            return AnalysisResults(map(self._unpickled, values))
        shares = list(map(unpack_columns, values))
        made = self._with_columns(shares) if self._step.kind == "columns" else self._of_rows(shares)
        self._job.add_dataset(made.manifest(), previous=self._previous)
        return None

    def _of_rows(self, shares: Sequence[list[Column]]) -> StoredRows:
        return StoredRows.over(self._store, self._joined(shares))

    def _with_columns(self, shares: Sequence[list[Column]]) -> StoredRows:
        rows, first = self._rows, {column.name for column in shares[0]}
        for index, share in enumerate(shares):
            if odd := sorted(first ^ {column.name for column in share}):
                has, lacks = (0, index) if odd[0] in first else (index, 0)
                raise DatasetUsageError(
                    f"{self._step.function.__name__} gave a column {odd[0]!r} for {self.place(has)}, "
                    f"but not for {self.place(lacks)}. Give the same columns for each."
                )
        if rows.origin.lines:
            depend_on_lines(rows)
        before = {column.name: column for column in rows.columns}
        names = {column.name: column for column in self._joined(shares)}
        new = {(name := find_column(own, before) or own): replace(it, name=name) for own, it in names.items()}
        hashlabel = None if rows.hashlabel in new else rows.hashlabel
        return replace(rows, columns=list((before | new).values()), hashlabel=hashlabel)

    def _joined(self, shares: Sequence[list[Column]]) -> list[Column]:
        links = [Link(Origin(), share, rows_in(share)) for share in shares]
        with suppress(DatasetUsageError):
            return joined_columns(links)
        # Again, for a message that has the piece's place. Finding that for each one takes time.
        return joined_columns([link._replace(origin=Origin(self.place(index))) for index, link in enumerate(links)])


def _as_table(answer: Any, function: str, rows: int | None) -> pa.Table:
    """With `rows`, there must be so many, and they belong to those of the piece in order."""
    if isinstance(answer, Mapping):
        columns = [(name, _as_array(values, function, name, rows)) for name, values in answer.items()]
    elif _is_pandas(answer, "DataFrame"):
        # An index with a name is data, such as the keys of a groupby.
        answer = answer.reset_index() if rows is None and any(answer.index.names) else answer
        columns = [(name, _as_array(values, function, name, rows)) for name, values in answer.items()]
    elif hasattr(answer, "__arrow_c_stream__") and pa.types.is_struct((read := pa.chunked_array(answer)).type):
        columns = list(zip([field.name for field in read.type], read.flatten(), strict=True))
    else:
        raise DatasetUsageError(
            f"{function} gave {type(answer).__name__}. It must give a dict of columns, a table or a data frame."
        )
    return _checked(columns, function, rows)


def _checked(columns: Sequence[tuple[Any, Any]], function: str, rows: int | None) -> pa.Table:
    names = [name for name, _ in columns]
    for name, values in columns:
        if not isinstance(name, str) or names.count(name) > 1:
            raise DatasetUsageError(f"{function} gave a column named {name!r}. Each needs a text of its own.")
        if rows is not None and len(values) != rows:
            raise DatasetUsageError(
                f"{function} gave {counted(len(values), 'row')} of {name!r} for a piece of {rows:,}. "
                "To drop or add rows, use piecewise.rows."
            )
        if len(values) != len(columns[0][1]):
            raise DatasetUsageError(
                f"{function} gave columns of different lengths: {names[0]!r} has {len(columns[0][1]):,} values, "
                f"and {name!r} has {len(values):,}."
            )
    return storable(pa.Table.from_arrays([values for _, values in columns], names=names))


def _as_array(values: Any, function: str, name: Any, rows: int | None) -> pa.Array | pa.ChunkedArray:
    try:
        if _is_pandas(values, "Series"):
            return pa.Array.from_pandas(_aligned(values, rows))
        if isinstance(values, str | bytes | Mapping | Set | pa.Scalar):
            raise TypeError(f"{type(values).__name__} is not a list or an array")
        return pa.chunked_array(values) if hasattr(values, "__arrow_c_stream__") else pa.array(values)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DatasetUsageError(f"{function} gave values for {name!r} that make no column: {error}.") from None


def _is_pandas(value: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _aligned(values: Any, rows: int | None) -> Any:
    """Rows that pandas has sorted go back to their places, as they do when it assigns a column."""
    index = values.index
    is_shuffled = rows == len(index) and index.dtype.kind == "i" and index.name is None and index.is_unique
    return values.sort_index() if is_shuffled and rows and (index.min(), index.max()) == (0, rows - 1) else values
