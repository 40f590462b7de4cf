"""Typing columns: after an import, and by pattern against the plain case."""

import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from accel.convert.formatting import format_values
from benchmarks import taxi
from benchmarks.harness import Bench

_FLOATS = "Trip_Distance Start_Lon Start_Lat End_Lon End_Lat Fare_Amt surcharge mta_tax Tip_Amt Tolls_Amt Total_Amt"
_CONVERTERS = {
    **dict.fromkeys(["Trip_Pickup_DateTime", "Trip_Dropoff_DateTime"], "datetime:%Y-%m-%d %H:%M:%S"),
    **dict.fromkeys(["Passenger_Count", "Rate_Code"], "int32_10+None"),
    **dict.fromkeys(_FLOATS.split(), "float64+None"),
}
_PLAIN = {"when": "datetime", "amount": "decimal(12,2)"}
_PATTERNED = {"when": "datetime:M/d/yyyy h:mm:ss a", "amount": "decimal(12,2):#.##0,00"}


def measure(bench: Bench) -> None:
    _after_import(bench)
    _patterns(bench)


def _after_import(bench: Bench) -> None:
    def new_file(round_number: int) -> None:
        path = bench.folder / f"typed-{round_number}.csv"
        taxi.write_trips(path, rows=bench.rows, seed=round_number)
        script = f"""
            def main(urd):
                text = urd.build('csvimport', filename={str(path)!r})
                typed = urd.build('dataset_type', source=text, column2type={_CONVERTERS!r}).dataset()
                print('answer', sum(typed.lines), typed.max('Total_Amt'), typed.min('Trip_Pickup_DateTime'))
        """
        bench.write("build_typed.py", script)

    commands = bench.both("run", "typed")
    bench.compare("Import, then type 15 columns", *commands, floor=2.7, goal=4, prepare=new_file)


def _patterns(bench: Bench) -> None:
    """Our own plain case is the peer. The files are of nearly one size."""
    seconds = pc.multiply(pc.random(bench.rows, initializer=1), 1e9).cast(pa.int64(), safe=False)
    when, amount = seconds.cast(pa.timestamp("s")), pc.multiply(pc.random(bench.rows, initializer=2), 1e5)
    plain = pa.table({"when": format_values(when, "%F %T"), "amount": format_values(amount, "0.00")})
    cases = {
        "plain": (plain, _PLAIN),
        "patterned": (
            pa.table({"when": format_values(when, "M/d/yyyy h:mm:ss a"), "amount": format_values(amount, "#.##0,00")}),
            _PATTERNED,
        ),
        "stray": (pa.concat_tables([plain, pa.table({"when": ["soon"], "amount": ["much"]})]), _PLAIN),
    }
    for name, (table, _) in cases.items():
        options = pyarrow.csv.WriteOptions(delimiter=";", quoting_style="none")
        pyarrow.csv.write_csv(table, bench.folder / f"{name}.csv", options)

    def new_files(round_number: int) -> None:
        for name, (_, types) in cases.items():
            path = shutil.copy(bench.folder / f"{name}.csv", bench.folder / f"{name}-round.csv")
            # Blank lines make it new content with the same rows.
            with open(path, "a") as file:
                file.write("\n" * round_number)
            script = f"""
                def main(urd):
                    job = urd.build('csvimport', filename={str(path)!r}, types={types!r}, filter_bad=True)
                    print('answer', job.dataset().shape, job.dataset().max('when'), job.dataset().max('amount'))
            """
            bench.write(f"build_{name}.py", script)

    for title, name, floor in ("Patterned dates and numbers", "patterned", 0.5), ("One bad row", "stray", 0.8):
        bench.compare(
            title,
            bench.accel.ax("run", name),
            {"the plain case": bench.accel.ax("run", "plain")},
            floor=floor,
            goal=1,
            prepare=lambda round_number, first=10 if name == "patterned" else 100: new_files(first + round_number),
        )
