"""What a load's job has found: its errors, as a dataset, and samples of what it changes."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from accel.base.errors import UserError
from accel.base.names import find_column
from accel.convert.rejects import Rejects, places
from accel.datasets.manifest import Column
from accel.datasets.parts import columns_over
from accel.datasets.rows import StoredRows
from accel.datasets.types import arrow_type
from accel.runtime.running_job import RunningJob
from accel.sql.connection import Connection
from accel.sql.expressions import readable
from accel.sql.views import add_view

SAMPLE_ROWS = 10
ERROR_TYPES = {"row": "int64", "line": "int64", "column": "unicode", "value": "unicode", "message": "unicode"}
_SCHEMA = pa.schema({name: arrow_type(kind) for name, kind in ERROR_TYPES.items()})


class Errors:
    """Collects errors in any order, from any thread, in bounded memory. `lines` are a manifest's."""

    def __init__(self, job: RunningJob, lines: Sequence[Sequence[int]] = ()) -> None:
        self._job, self._lines = job, lines
        self._found = Rejects(job.write_part, ERROR_TYPES)

    def add_at(self, rows: pa.Array, fields: Mapping[str, Any]) -> None:
        """`rows` count from 0 and ascend. In `fields`, a text stands for all of them."""
        where = places(None, self._lines, rows)
        self._found.add({"row": where["row"], "line": where["lineno"], **fields})

    def add_about_column(self, column: str | None, message: str) -> None:
        self._found.add({"column": column, "message": message})

    def add_stored(self, columns: Sequence[Column], names: Mapping[str, str]) -> None:
        """Rows that an importer or the converter has set aside. `names` leads from their columns to ours."""
        self._found.keep_stored([replace(it, name=names[it.name]) for it in columns if it.name in names])

    def add_problems(self, problems: Iterable[Any] | None, batch: pa.RecordBatch, rows: pa.Array) -> None:
        """What a module's `validate` yields for `batch`. `rows` are the places of its rows in the whole."""
        found = sorted((_checked(problem, batch) for problem in problems or ()), key=lambda problem: problem[0])
        if found:
            indexes, columns, messages = map(list, zip(*found, strict=True))
            names = {column: find_column(column, batch.column_names) for column in set(columns) if column}
            texts = {column: _texts(batch[name]) for column, name in names.items() if name}
            values = [texts[column][index] if column in texts else None for index, column, _ in found]
            self.add_at(rows.take(indexes), {"column": columns, "value": values, "message": messages})

    def finish(self) -> int:
        """Make the dataset 'errors', in the order of the file. Returns how many there are."""
        rows = StoredRows.over(self._job.store, self._found.columns())
        if rows.count:
            with Connection(spill=self._job.scratch_folder()) as connection:
                add_view(connection, "errors", rows, list(ERROR_TYPES))
                batches = connection.batches("FROM errors ORDER BY coalesce(#2, #1, 0), #1, #3, #5, #4")
                parts = self._job.write_parts(batch.cast(_SCHEMA) for batch in batches)
                rows = replace(rows, columns=columns_over(parts, ERROR_TYPES))
        self._job.add_dataset(rows.manifest(), "errors")
        return rows.count


def samples(
    action: str, where: Sequence[str], before: pa.Table | None = None, after: pa.Table | None = None
) -> list[dict[str, Any]]:
    """The first rows that a load changes, as text. Values that stay the same are left out."""
    found = []
    sides = [_first_texts(table) if table is not None and where else {} for table in (before, after)]
    for index, place in enumerate(where[:SAMPLE_ROWS]):
        old, new = ({name: texts[index] for name, texts in side.items()} for side in sides)
        same = {name for name in old.keys() & new.keys() if old[name] == new[name]}
        old, new = ({name: text for name, text in it.items() if name not in same} for it in (old, new))
        found.append({"action": action, "place": place, "before": old, "after": new})
    return found


def row_places(rows: pa.Array) -> list[str]:
    """For `samples`. `rows` count from 0."""
    return [f"row {row + 1:,}" for row in rows[:SAMPLE_ROWS].to_pylist()]


def _first_texts(table: pa.Table) -> dict[str, list[str | None]]:
    return {name: _texts(table[name][:SAMPLE_ROWS]) for name in table.column_names}


def _texts(values: pa.Array | pa.ChunkedArray) -> list[str | None]:
    return list(readable(pa.chunked_array(values)).to_pylist())


def _checked(problem: Any, batch: pa.RecordBatch) -> tuple[int, str | None, str]:
    try:
        row, column, message = problem
        row = operator.index(row)
    except (TypeError, ValueError):
        raise UserError(f"validate must yield (row in the batch, column, message), not {problem!r}.") from None
    if not 0 <= row < batch.num_rows:
        raise UserError(f"validate named row {row} of a batch with {batch.num_rows} rows. Count from 0 in each batch.")
    return row, None if column is None else str(column), str(message)
