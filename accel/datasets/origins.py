"""From an imported row to the line of the file that it came from.

A manifest's `lines` is a list of runs. Each says that from one row on, rows start a fixed number of lines apart.
A clean file has one run, and so has a file in which every row takes two lines.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accel.datasets.manifest import Manifest

MOST_RUNS = 1000


class LineRun(NamedTuple):
    """Row `row`, counted from 0, starts on line `line`, counted from 1. A `line` of 0 means unknown."""

    row: int
    line: int
    step: int = 1


def line_of(manifest: Manifest, row: int) -> int | None:
    """The physical line on which a row, counted from 0 in this link, starts. None if that is not recorded."""
    return line_in(manifest.lines, row)


def line_in(runs: Sequence[Sequence[int]], row: int) -> int | None:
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
