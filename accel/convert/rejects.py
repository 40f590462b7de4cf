"""Collecting the rows that a step sets aside, with where each was and why, as the columns of a dataset.

    bad = Rejects(job.write_part, PLACE_TYPES | CAUSE_TYPES, row_types)
    bad.add(places(filename, lines, numbers), {"column": "price", "reason": "is negative"}, rows=offenders)
    job.add_dataset(bad.manifest(), "bad")

Each batch is stored at once, so memory does not grow with the number of rows. Where the order matters and the work
is on other threads or in other processes, `write` there and `keep` the parts here.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.manifest import Column, Manifest, null_run
from accel.datasets.origins import runs_within
from accel.datasets.parts import Part, columns_over
from accel.datasets.types import arrow_type

PLACE_TYPES = {"filename": "unicode", "lineno": "int64", "row": "int64"}
CAUSE_TYPES = {"column": "unicode", "value": "unicode", "reason": "unicode"}

# Some of the columns that say where or why. In a mapping, a text or None stands for every row.
Fields: TypeAlias = pa.Table | Mapping[str, Any]


class Rejects:
    """The dataset has the columns in `about`, and then those of the rows as they were, if any. Both give types.

    A column that a batch lacks is null there, and takes no room.
    """

    def __init__(
        self,
        write_part: Callable[[pa.Table], Part],
        about: Mapping[str, str],
        row_types: Mapping[str, str] | None = None,
    ) -> None:
        row_types = row_types or {}
        self._write_part = write_part
        self._stored_names = dict(zip(row_types, names_in_bad(list(row_types), about), strict=True))
        self._types = {**about, **{self._stored_names[name]: kind for name, kind in row_types.items()}}
        self._parts: list[Part] = []

    @property
    def count(self) -> int:
        return sum(map(_rows_in, self._parts))

    def add(self, *fields: Fields, rows: pa.Table | None = None) -> None:
        """Safe from any thread."""
        self.keep(self.write(self.records(*fields, rows=rows)))

    def records(self, *fields: Fields, rows: pa.Table | None = None) -> pa.Table:
        """A batch with the dataset's names, in its order. There is one record if no field has several."""
        given: dict[str, Any] = {}
        for some in fields:
            given |= dict(zip(some.column_names, some.columns, strict=True)) if isinstance(some, pa.Table) else some
        if rows is not None:
            given |= {stored: rows[name] for name, stored in self._stored_names.items()}
        count = next((len(it) for it in given.values() if not isinstance(it, str | None)), 1)
        names = sorted(given, key={name: place for place, name in enumerate(self._types)}.__getitem__)
        return pa.table([_array(given[name], self._types[name], count) for name in names], names=names)

    def write(self, records: pa.Table) -> Part:
        return self._write_part(records) if len(records) else {}

    def keep(self, part: Part) -> None:
        if part:
            self._parts.append(part)

    def keep_stored(self, columns: Sequence[Column]) -> None:
        """Take over what another collector's `columns` gave, without reading it. New names become new columns."""
        self._types |= {column.name: column.type for column in columns}
        for runs in zip(*(column.runs for column in columns), strict=True):
            self.keep({column.name: run for column, run in zip(columns, runs, strict=True)})

    def columns(self) -> list[Column]:
        filled = (dict.fromkeys(self._types, null_run(_rows_in(part))) | part for part in self._parts)
        return columns_over(filled, self._types)

    def manifest(self, filename: str | None = None) -> Manifest:
        return Manifest(columns=self.columns(), rows=self.count, filename=filename)


def places(filename: str | None, lines: Sequence[Sequence[Any]], rows: pa.Array) -> pa.Table:
    """The columns in PLACE_TYPES. `lines` are an origin's, and `rows` count from 0 and ascend."""
    rows = rows.cast(pa.int64())
    first, last = (rows[0].as_py(), rows[-1].as_py()) if len(rows) else (0, -1)
    # Of the rows before the first run, nothing is known.
    runs = [(0, 0, 0), *runs_within(lines, first, last + 1)]
    starts = pa.array([run[0] for run in runs], pa.int64())
    within = pc.subtract(pc.search_sorted(starts, rows, side="right").cast(pa.int64()), 1)

    def of_run(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
        return pa.array(values, kind).take(within)

    at_zero = of_run([line - start * step if line else None for start, line, step, *_ in runs], pa.int64())
    numbers = pc.add(pc.multiply(rows, of_run([run[2] for run in runs], pa.int64())), at_zero)
    files = of_run([run[3] if len(run) > 3 and run[3] else filename for run in runs], pa.string())
    return pa.table([files, numbers, pc.add(rows, 1)], names=list(PLACE_TYPES))


def names_in_bad(names: Sequence[str], also_taken: Collection[str] = ()) -> list[str]:
    """A column that is named like one that says where or why gets an underscore after its name."""
    reserved = {*PLACE_TYPES, *CAUSE_TYPES, *also_taken}
    taken, renamed = {*reserved, *names}, []
    for name in names:
        if name in reserved:
            while name in taken:
                name += "_"
        renamed.append(name)
    return renamed


def _array(values: Any, kind: str, count: int) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | None):
        return pa.repeat(pa.scalar(values, arrow_type(kind)), count)
    return pa.array(values, arrow_type(kind))


def _rows_in(part: Part) -> int:
    return next(iter(part.values())).rows
