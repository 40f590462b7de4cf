"""Where rows came from: the file, the line in it, and the dataset.

A manifest's `lines` is a list of runs. Each says that from one row on, rows start a fixed number of lines apart.
A clean file has one run, and so has a file in which every row takes two lines.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from accel.datasets.manifest import split_dataset_id

MOST_RUNS = 1000

# The rows from a start up to a stop.
Span = tuple[int, int]


class LineRun(NamedTuple):
    """Row `row`, counted from 0, starts on line `line`, counted from 1. A `line` of 0 means unknown."""

    row: int
    line: int
    step: int = 1


@dataclass(frozen=True)
class Origin:
    """`dataset` is an id. It shows in messages, but must never get into a result: equal datasets have different ids."""

    filename: str | None = None
    lines: Sequence[Sequence[int]] = ()
    dataset: str = ""

    @property
    def owner(self) -> str:
        """What has the columns, for the start of a message."""
        if not self.dataset:
            return self.filename or "The source"
        return "/".join(split_dataset_id(self.dataset))

    @property
    def name(self) -> str:
        """What has the rows."""
        return self.filename or self.owner

    def place(self, row: int) -> str:
        """'a.csv, line 7', or 'dev-2/default, row 6'. `row` counts from 0."""
        line = line_in(self.lines, row)
        return f"{self.name}, line {line}" if line else f"{self.name}, row {row + 1}"

    def full_place(self, row: int) -> str:
        """All that is known: 'a.csv, line 7, row 6 of dev-2'."""
        line, owner = line_in(self.lines, row), f" of {self.dataset}" if self.dataset else ""
        return ", ".join(filter(None, [self.filename, f"line {line:,}" if line else "", f"row {row + 1:,}{owner}"]))

    def keeping(self, spans: Iterable[Sequence[int]], rows: int) -> Self:
        """The origin of the `rows` rows that a filter leaves. `spans` are the first stretches of them."""
        if not self.lines:
            return self
        kept: list[LineRun] = []
        done = 0
        for start, stop in spans:
            steps = {max(row, start): step for row, _, step in self.lines if row < stop}
            runs = (LineRun(done + row - start, line_in(self.lines, row) or 0, step) for row, step in steps.items())
            extend_runs(kept, runs)
            done += stop - start
        if done < rows:
            extend_runs(kept, [LineRun(done, 0, 0)])
        return replace(self, lines=kept)


def line_in(runs: Sequence[Sequence[int]], row: int) -> int | None:
    """The physical line on which a row, counted from 0, starts. None if that is not recorded."""
    index = bisect_right(runs, row, key=lambda run: run[0])
    if not index:
        return None
    first, line, step = runs[index - 1]
    return line + (row - first) * step if line else None


def extend_runs(runs: list[LineRun], more: Iterable[LineRun]) -> None:
    """Add the runs that say something new. Past the limit, the lines of all later rows are unknown."""
    for run in more:
        if len(runs) > MOST_RUNS:
            return
        if not runs or runs[-1].step != run.step or line_in(runs[-1:], run.row) != run.line:
            runs.append(run if len(runs) < MOST_RUNS else LineRun(run.row, 0, 0))
