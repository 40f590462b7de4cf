"""Thousands of tiny files, each a job of its own, against tools that read them all at once."""

from pathlib import Path

from benchmarks import peers
from benchmarks.commands import line_count, lines_in_any_order
from benchmarks.harness import Bench
from benchmarks.orders import PLAIN
from benchmarks.report import Timing

_FILES = 5000
_ROWS = 20
# The Accelerator would take several minutes for them all.
_FEW = 250
_CHAIN = """
    def main(urd):
        job = None
        for number in range({first}, {first} + {count}):
            job = urd.build('csvimport', filename='{folder}/%d.csv' % number, previous=job)
        print('answer', job.dataset().chain().lines())
"""
_TOTALS = "SELECT shop, count(*) FROM {} GROUP BY 1"


def measure(bench: Bench) -> None:
    folder, project = bench.folder / "files", bench.accel
    _write_files(folder)

    def new_files(round_number: int) -> None:
        bench.write("build_few.py", _CHAIN.format(folder=folder, first=round_number * _FEW, count=_FEW))

    few = bench.compare(f"Import {_FEW} files as a chain", *bench.both("run", "few"), prepare=new_files, rounds=1)
    project.collect_garbage("few")
    query, frame = f"read_csv('{folder}/*.csv', all_varchar=true)", f"pl.scan_csv('{folder}/*.csv', infer_schema=False)"
    at_once = peers.to_parquet(bench.folder, duckdb=f"FROM {query}", polars=frame)
    project.write("build_chain.py", _CHAIN.format(folder=folder, first=0, count=_FILES))
    chain, work = project.ax("run", "chain"), f"Import {_FILES:,} files as a chain, once"
    seconds = chain.run()
    again = bench.compare(f"The {_FILES:,} again, with nothing changed", chain, at_once)
    bench.timings.append(Timing(work, again.peer_name, seconds, again.peer))
    bench.timings.append(Timing(work, "linear growth", seconds, few.ours * _FILES / _FEW, floor=0.8))

    printing = {"Polars": peers.with_polars(bench.folder, f"{frame}.sink_csv(sys.stdout.buffer, include_header=False)")}
    bench.compare("`ax cat -c` of that chain", project.ax("cat", "-c", "csvimport"), printing, answer=line_count)
    totals = {"DuckDB": peers.duckdb_rows(bench.folder, _TOTALS.format(query))}
    bench.compare("`ax sql` on it", project.ax("sql", _TOTALS.format('"csvimport"')), totals, answer=lines_in_any_order)


def _write_files(folder: Path) -> None:
    header, *rows = PLAIN.write(folder.parent, _FILES * _ROWS).read_bytes().splitlines(keepends=True)
    folder.mkdir()
    for number in range(_FILES):
        (folder / f"{number}.csv").write_bytes(b"".join([header, *rows[number::_FILES]]))
