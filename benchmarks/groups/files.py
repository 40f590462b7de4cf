"""Thousands of tiny files, as a folder and as a chain of jobs, against tools that read them all at once."""

from pathlib import Path

from benchmarks import peers
from benchmarks.commands import line_count, lines_in_any_order
from benchmarks.harness import Bench
from benchmarks.orders import PLAIN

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
_FOLDER = """
    def main(urd):
        print('answer', urd.build('csvimport', filename='{folder}').dataset().shape[1])
"""
_TOTALS = "SELECT shop, count(*) FROM {} GROUP BY 1"


def measure(bench: Bench) -> None:
    folder, project = bench.folder / "files", bench.accel
    _write_files(folder)

    def new_files(round_number: int) -> None:
        bench.write("build_few.py", _CHAIN.format(folder=folder, first=round_number * _FEW, count=_FEW))

    bench.compare(f"Import {_FEW} files as a chain", *bench.both("run", "few"), prepare=new_files, rounds=1)
    project.collect_garbage("few")
    query, frame = f"read_csv('{folder}/*.csv', all_varchar=true)", f"pl.scan_csv('{folder}/*.csv', infer_schema=False)"
    polars = peers.to_parquet(bench.folder, polars=frame)

    def start_afresh(round_number: int) -> None:
        project.collect_garbage("folder")
        project.write("build_folder.py", _FOLDER.format(folder=folder))

    def add_file(round_number: int) -> None:
        (folder / f"{_FILES + round_number}.csv").write_bytes((folder / f"{round_number}.csv").read_bytes())

    whole = project.ax("run", "folder")
    bench.compare(f"Import {_FILES:,} files of {_ROWS} rows", whole, polars, floor=0.2, goal=0.5, prepare=start_afresh)
    bench.compare("Then one more", whole, polars, floor=1, goal=2, prepare=add_file)
    bench.compare("Then nothing changed", whole, polars)

    printing = {"Polars": peers.with_polars(bench.folder, f"{frame}.sink_csv(sys.stdout.buffer, include_header=False)")}
    bench.compare("`ax cat` of them", project.ax("cat", "csvimport"), printing, answer=line_count)
    totals = {"DuckDB": peers.duckdb_rows(bench.folder, _TOTALS.format(query))}
    bench.compare(
        "`ax sql` on them", project.ax("sql", _TOTALS.format('"csvimport"')), totals, answer=lines_in_any_order
    )


def _write_files(folder: Path) -> None:
    header, *rows = PLAIN.write(folder.parent, _FILES * _ROWS).read_bytes().splitlines(keepends=True)
    folder.mkdir()
    for number in range(_FILES):
        (folder / f"{number}.csv").write_bytes(b"".join([header, *rows[number::_FILES]]))
