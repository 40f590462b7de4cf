"""`ax sql` and `map`, against DuckDB on its own."""

import sys
from collections.abc import Iterable

from benchmarks import taxi
from benchmarks.commands import Command
from benchmarks.harness import Bench

_LINKS = 3
# As lean as DuckDB gets from Python: no Arrow, and rows printed as they are.
_PEER = """
import sys, duckdb
connection = duckdb.connect(config={'autoinstall_known_extensions': False})
connection.execute('SET enable_progress_bar = false')
for row in connection.execute(sys.argv[1]).fetchall():
    print(*row, sep='\\t')
"""
_QUERIES = {
    "group by one column": "SELECT Passenger_Count, count(*), sum(Total_Amt::DECIMAL(12,2)) FROM {} GROUP BY 1",
    "distinct times": "SELECT count(DISTINCT Trip_Pickup_DateTime), count(DISTINCT Trip_Dropoff_DateTime) FROM {}",
}


def measure(bench: Bench) -> None:
    names = [str(bench.folder / f"trips-{number}.csv") for number in range(_LINKS)]
    for number in range(_LINKS):
        taxi.write_trips(bench.folder / f"trips-{number}.csv", rows=bench.rows, seed=number)
    script = f"""
        def main(urd):
            job = None
            for filename in {names!r}:
                job = urd.build('csvimport', filename=filename, types='auto', previous=job)
                urd.publish('first' if filename == {names[0]!r} else 'trips', job)
    """
    bench.accel.write("build_import.py", script)
    bench.accel.ax("run", "import").run()
    # The project holds nothing else yet.
    parts = [str(path) for path in (bench.accel.folder / "workdirs/dev/objects").rglob("*.parquet")]
    for work, query in _QUERIES.items():
        ours = bench.accel.ax("sql", query.format('"@trips"'))
        peer = _duckdb(bench, query.format(f"read_parquet({parts!r})"))
        bench.compare(f"`ax sql`, {work}", ours, peer, peer_name="DuckDB", floor=1 / 1.3, goal=1)
    _map(bench, names[0])


def _map(bench: Bench, filename: str) -> None:
    _duckdb(bench, f"COPY (FROM read_csv('{filename}')) TO 'trips.parquet'").run()
    rewrite = "COPY (SELECT *, Total_Amt - Tip_Amt AS net FROM 'trips.parquet') TO 'mapped.parquet'"

    def ask_anew(round_number: int) -> None:
        # Another constant gives other values, so that neither the job nor its parts are there already.
        script = f"""
            def main(urd):
                columns = {{'net': 'Total_Amt - Tip_Amt + {round_number}'}}
                job = urd.build('map', source=urd.table('first'), columns=columns)
                print(job.dataset().shape[1])
        """
        bench.accel.write("build_map.py", script)

    def rows(lines: Iterable[bytes]) -> object:
        return [line.split()[-1] for line in lines if line.split()[-1:] == [str(bench.rows).encode()]]

    ours, peer = bench.accel.ax("run", "map"), _duckdb(bench, rewrite)
    bench.compare("`map` of one column", ours, peer, peer_name="DuckDB", floor=2, goal=4, answer=rows, prepare=ask_anew)


def _duckdb(bench: Bench, sql: str) -> Command:
    return Command([sys.executable, "-c", _PEER, sql], bench.folder)
