"""Importing a file, printing and searching it, and the cost of a job."""

import re
from collections.abc import Iterable
from functools import partial

from benchmarks import taxi
from benchmarks.commands import lines_in_any_order
from benchmarks.harness import Bench

_JOBS = 200
_MEMORY_LIMIT = 600e6
_LARGER = 4


def measure(bench: Bench) -> None:
    _jobs(bench)
    _importing(bench)
    _inspecting(bench)
    _import_sizes(bench)


def _jobs(bench: Bench) -> None:
    bench.write("a_double.py", "options = {'n': 0}\n\ndef synthesis():\n    return 2 * options.n\n")

    def ask_for_new_jobs(round_number: int) -> None:
        first = round_number * _JOBS
        script = f"""
            def main(urd):
                jobs = [urd.build('double', n=n) for n in range({first}, {first + _JOBS})]
                print('answer', len(set(jobs)), jobs[-1].load())
        """
        bench.write("build_jobs.py", script)

    commands = bench.both("run", "jobs")
    bench.compare(f"{_JOBS} new trivial jobs", *commands, floor=2, goal=3, prepare=ask_for_new_jobs)
    bench.compare(f"The same {_JOBS}, all reused", *commands, floor=2.5, goal=5)


def _importing(bench: Bench) -> None:
    bench.compare(
        "Import one file",
        *bench.both("run", "import"),
        floor=2.5,
        goal=4,
        prepare=lambda round_number: _add_file(bench, bench.rows),
    )


def _inspecting(bench: Bench) -> None:
    # Named, because the Accelerator would sort them.
    with open(bench.folder / "trips-0.csv") as file:
        columns = file.readline().strip().split(",")
    compare_rows = partial(bench.compare, answer=lines_in_any_order)
    compare_rows("`ax cat`", *bench.both("cat", "csvimport", *columns), floor=8, goal=25)
    everywhere = bench.both("grep", "12:34", "csvimport", *columns)
    compare_rows("`ax grep 12:34`, all columns", *everywhere, floor=4, goal=15)
    one_column = bench.both("grep", "4", "csvimport", "Passenger_Count")
    compare_rows("`ax grep 4`, one column", *one_column, floor=3, goal=6)
    bench.compare("`ax ds -c`", *bench.both("ds", "-c", "csvimport"), floor=1, goal=2, answer=_chain_total)


def _import_sizes(bench: Bench) -> None:
    projects = bench.accel, bench.accelerator
    _add_file(bench, bench.rows)
    before = [project.disk_bytes() for project in projects]
    our_memory, peer_memory = (project.peak_memory(project.ax("run", "import")) for project in projects)
    our_disk, peer_disk = (project.disk_bytes() - used for project, used in zip(projects, before, strict=True))
    bench.size("Import: disk", ours=our_disk, peer=peer_disk, limit=1.1 * peer_disk)
    bench.size("Import: peak memory, servers included", ours=our_memory, peer=peer_memory, limit=_MEMORY_LIMIT)
    _add_file(bench, _LARGER * bench.rows)
    larger = bench.accel.peak_memory(bench.accel.ax("run", "import"))
    bench.size(f"The same for {_LARGER} times the rows", ours=larger, limit=_MEMORY_LIMIT)


def _add_file(bench: Bench, rows: int) -> None:
    """Extend the script's chain with a file of new content, so that its next run imports exactly one."""
    number = len(list(bench.folder.glob("trips-*.csv")))
    paths = [bench.folder / f"trips-{index}.csv" for index in range(number + 1)]
    taxi.write_trips(paths[-1], rows=rows, seed=number)
    script = f"""
        def main(urd):
            job = None
            for filename in {list(map(str, paths))!r}:
                job = urd.build('csvimport', filename=filename, previous=job)
            print('answer', sum(job.dataset().lines), sorted(job.dataset().columns))
    """
    bench.write("build_import.py", script)


def _chain_total(lines: Iterable[bytes]) -> object:
    return [re.sub(rb"\D", b"", line) for line in lines if b"total lines in chain" in line]
