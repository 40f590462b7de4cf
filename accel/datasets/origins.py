"""Where rows came from: the file, the line in it, and the dataset.

A manifest's `lines` is a list of runs. Each says that from one row on, rows start a fixed number of lines apart.
A clean file has one run, and so has a file in which every row takes two lines. Where the rows are from several
files, each run has a fourth item: its file's name.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, Self

from accel.datasets.manifest import split_dataset_id

MOST_RUNS = 1000

# The rows from a start up to a stop.
Span = tuple[int, int]
Lines = Sequence[Sequence[Any]]

_ROW = itemgetter(0)


class LineRun(NamedTuple):
    """Row `row`, counted from 0, starts on line `line`, counted from 1. A `line` of 0 means unknown."""

    row: int
    line: int
    step: int = 1


@dataclass(frozen=True)
class Origin:
    """`dataset` is an id. It shows in messages, but must never get into a result: equal datasets have different ids."""

    filename: str | None = None
    lines: Lines = ()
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
        file = file_in(self.lines, row)
        if file and not line:
            row -= next(run[0] for run in self.lines if file in run[3:])
        return f"{file or self.name}, line {line}" if line else f"{file or self.name}, row {row + 1}"

    def full_place(self, row: int) -> str:
        """All that is known: 'a.csv, line 7, row 6 of dev-2'."""
        line, owner = line_in(self.lines, row), f" of {self.dataset}" if self.dataset else ""
        file = file_in(self.lines, row) or self.filename
        return ", ".join(filter(None, [file, f"line {line:,}" if line else "", f"row {row + 1:,}{owner}"]))

    def part(self, start: int, stop: int) -> Self:
        """The origin of those rows, counted from 0."""
        return replace(self, lines=_moved(self.lines, start, stop, 0))

    def keeping(self, spans: Iterable[Sequence[int]], rows: int) -> Self:
        """The origin of the `rows` rows that a filter leaves. `spans` are the first stretches of them."""
        if not self.lines:
            return self
        kept: list[Sequence[Any]] = []
        done = 0
        for start, stop in spans:
            extend_runs(kept, _moved(self.lines, start, stop, done))
            done += stop - start
        if done < rows:
            extend_runs(kept, [LineRun(done, 0, 0)])
        return replace(self, lines=kept)


def runs_within(runs: Lines, start: int, stop: int) -> Lines:
    """Those that cover any of these rows."""
    return runs[max(bisect_right(runs, start, key=_ROW) - 1, 0) : bisect_left(runs, stop, key=_ROW)]


def _moved(runs: Lines, start: int, stop: int, to: int) -> Lines:
    """The runs for the rows from `start` up to `stop`, once the first of them is row `to`."""
    return [
        (to + max(row - start, 0), line and line + max(start - row, 0) * step, step, *file)
        for row, line, step, *file in runs_within(runs, start, stop)
    ]


def joined_lines(parts: Iterable[tuple[Lines, int]]) -> Lines:
    """From the runs and the number of rows of each."""
    joined: list[Sequence[Any]] = []
    done = 0
    for runs, rows in parts:
        if rows:
            extend_runs(joined, _moved(runs or [LineRun(0, 0, 0)], 0, rows, done))
        done += rows
    return joined if any(run[1] or run[3:] for run in joined) else []


def line_in(runs: Lines, row: int) -> int | None:
    """The physical line on which a row, counted from 0, starts. None if that is not recorded."""
    index = bisect_right(runs, row, key=_ROW)
    if not index:
        return None
    first, line, step = runs[index - 1][:3]
    return int(line + (row - first) * step) if line else None


def file_in(runs: Lines, row: int) -> str | None:
    """None unless the rows are from several files."""
    return next((str(run[3]) for run in runs_within(runs, row, row + 1) if run[3:]), None)


def extend_runs(runs: list[Any], more: Iterable[Sequence[Any]]) -> None:
    """Add the runs that say something new. Past the limit for a file, the lines of its later rows are unknown."""
    for run in more:
        row, line, step, *file = run
        if not runs or [*runs[-1][3:]] != file:
            runs.append(run)
        elif len(runs) < MOST_RUNS or [*runs[-MOST_RUNS][3:]] != file:
            if runs[-1][2] != step or (line_in(runs[-1:], row) or 0) != line:
                runs.append(run)
        elif runs[-1][1]:
            runs.append((row, 0, 0, *file))
