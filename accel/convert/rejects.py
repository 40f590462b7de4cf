"""Saying where a bad cell is: in an error, or in the rows of a `bad` dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from accel.convert.cells import Text, whole
from accel.convert.columns import Outcome
from accel.convert.words import TextReading
from accel.datasets.arrays import without_dictionary
from accel.datasets.origins import MOST_RUNS, LineRun, extend_runs, line_in

PLACE_TYPES = {"filename": "unicode", "lineno": "int64", "row": "int64"}
CAUSE_TYPES = {"column": "unicode", "value": "unicode", "reason": "unicode"}


@dataclass(frozen=True)
class Origin:
    """A file or a dataset, and its manifest's `lines`."""

    name: str
    lines: Sequence[Sequence[int]] = ()
    # A dataset's id is shown in errors, but is no content.
    is_file: bool = True

    def place(self, row: int) -> str:
        line = line_in(self.lines, row)
        return f"{self.name}, line {line}" if line else f"{self.name}, row {row + 1}"

    def places(self, rows: pa.Array) -> pa.Table:
        """`rows` count from 0 and ascend."""
        lines = pa.nulls(len(rows), pa.int64())
        first, last = rows[0].as_py(), rows[-1].as_py()
        for (start, line, step), (stop, *_) in pairwise([*self.lines, (last + 1, 0, 0)]):
            if line and start <= last and first < stop:
                inside = pc.and_(pc.greater_equal(rows, whole(start)), pc.less(rows, whole(stop)))
                lines = pc.if_else(inside, pc.add(pc.multiply(rows, whole(step)), whole(line - start * step)), lines)
        return pa.table(
            [
                pa.repeat(pa.scalar(self.name if self.is_file else None, pa.string()), len(rows)),
                lines,
                pc.add(rows, whole(1)),
            ],
            names=list(PLACE_TYPES),
        )

    def lines_without(self, removed: pa.ChunkedArray) -> list[LineRun]:
        """The lines of the rows that remain."""
        gone = removed[: MOST_RUNS + 1].to_pylist()
        known_until = gone[-1] if len(removed) > len(gone) else None
        skipped, runs = set(gone), list[LineRun]()
        for row in sorted({run[0] for run in self.lines} | {row + 1 for row in gone}):
            if row not in skipped and (known_until is None or row < known_until):
                line, following = line_in(self.lines, row), [run for run in self.lines if run[0] <= row]
                new_row = row - sum(other < row for other in gone)
                extend_runs(runs, [LineRun(new_row, line or 0, following[-1][2] if line else 0)])
        if known_until is not None:
            extend_runs(runs, [LineRun(known_until - MOST_RUNS, 0, 0)])
        return runs if self.lines else []


def rejected_rows(table: pa.Table, bad: pa.Array, outcomes: Mapping[str, Outcome]) -> pa.Table:
    """Each bad row's first bad cell, then the row as it was."""
    rows = table.filter(bad)
    causes = dict.fromkeys(CAUSE_TYPES, pa.nulls(len(rows), pa.string()))
    for name, outcome in reversed(list(outcomes.items())):
        if outcome.bad.true_count:
            reason = f"expected {outcome.spec}".encode(errors="backslashreplace").decode()
            found = {"column": name, "value": _as_text(rows[name]), "reason": reason}
            here = outcome.bad.filter(bad)
            causes = {key: pc.if_else(here, found[key], causes[key]) for key in causes}
    return pa.table([*causes.values(), *rows.columns], names=[*causes, *names_in_bad(table.column_names)])


def names_in_bad(names: Sequence[str], also_taken: Sequence[str] = ()) -> list[str]:
    """A column that is named like one that says where or why gets an underscore after its name."""
    taken = {*PLACE_TYPES, *CAUSE_TYPES, *also_taken, *names}
    renamed = []
    for name in names:
        if name in PLACE_TYPES or name in CAUSE_TYPES or name in also_taken:
            while name in taken:
                name += "_"
        renamed.append(name)
    return renamed


def _as_text(values: pa.ChunkedArray) -> pa.Array:
    values = without_dictionary(values)
    if values.type != pa.binary():
        return values.cast(pa.string())
    escaping = TextReading(lambda cell: cell.decode(errors="backslashreplace"))
    return escaping.read(Text(values.fill_null(b"").view(pa.string()))).values
