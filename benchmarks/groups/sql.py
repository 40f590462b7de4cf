"""`ax sql` and `map`, against DuckDB on its own."""

from benchmarks import peers, taxi
from benchmarks.commands import lines_in_any_order
from benchmarks.harness import Bench

_LINKS = 3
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
        peer = {"DuckDB": peers.duckdb_rows(bench.folder, query.format(f"read_parquet({parts!r})"))}
        bench.compare(f"`ax sql`, {work}", ours, peer, allowance=0.15, goal=1, answer=lines_in_any_order)
    _map(bench, names[0])


def _map(bench: Bench, filename: str) -> None:
    peers.duckdb_rows(bench.folder, f"COPY (FROM read_csv('{filename}')) TO 'trips.parquet'").run()

    def ask_anew(round_number: int) -> None:
        # Another constant gives other values, so that neither the job nor its parts are there already.
        script = f"""
            def main(urd):
                columns = {{'net': 'Total_Amt - Tip_Amt + {round_number}'}}
                job = urd.build('map', source=urd.table('first'), columns=columns)
                print('answer', job.dataset().shape[1])
        """
        bench.accel.write("build_map.py", script)

    others = peers.to_parquet(bench.folder, duckdb="SELECT *, Total_Amt - Tip_Amt AS net FROM 'trips.parquet'")
    bench.compare("`map` of one column", bench.accel.ax("run", "map"), others, floor=2, goal=4, prepare=ask_anew)
