"""Each feature on the usual number of rows and on ten times as many: time grows linearly, and memory is bounded."""

import shutil

from benchmarks.commands import Command
from benchmarks.features import features
from benchmarks.harness import Bench
from benchmarks.orders import PLAIN
from benchmarks.projects import accel_project
from benchmarks.report import Timing

_LARGER = 10
# Time per row may grow by a half, as sorting and spilling to disk make it.
_LINEAR = 1 / 1.5
_LARGER_FLOORS = {"Script: `sql`": 0.8}
_MEMORY_LIMIT = 1500e6


def measure(bench: Bench) -> None:
    usual, larger = (_time_features(bench, rows) for rows in (bench.rows, _LARGER * bench.rows))
    for small, large in zip(usual, larger, strict=True):
        bench.timings.append(Timing(large.work, "linear growth", large.ours, _LARGER * small.ours, floor=_LINEAR))


def _time_features(bench: Bench, rows: int) -> list[Timing]:
    (folder := bench.folder / str(rows)).mkdir()
    file, is_larger, timings = PLAIN.write(folder, rows), rows > bench.rows, []
    with accel_project(folder / "accel") as project:
        for it in features(project, file):
            timings.append(
                bench.compare(
                    it.name,
                    it.ours,
                    it.peers,
                    input=f"{rows:,} rows",
                    floor=_LARGER_FLOORS.get(it.name, 0) if is_larger else 0,
                    answer=it.answer,
                    prepare=it.prepare,
                    rounds=1 if is_larger else None,
                )
            )
            if is_larger and it.is_streamed and isinstance(it.ours, Command):
                it.prepare(0)
                bench.size(it.name, ours=project.peak_memory(it.ours), limit=_MEMORY_LIMIT)
    shutil.rmtree(folder)
    return timings
