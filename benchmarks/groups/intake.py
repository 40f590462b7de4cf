"""Intake of many small files, and of one large one."""

from collections.abc import Iterator
from functools import partial
from itertools import count

from benchmarks import taxi
from benchmarks.boards import running_board
from benchmarks.commands import BenchmarkError, Call
from benchmarks.harness import Bench
from benchmarks.report import Timing

_SMALL_FILES = 1000
_RULES = """
[models.m.trip]
vendor = "text"
picked_up = "timestamp"
passengers = "int"
payment = "text"
net = "float"

[norms.TRIPS]
model = "m"
validity = "SELECT '2020-06-01'"
match = '''SELECT 1 FROM alias_table WHERE id_source LIKE '%.csv'
AND EXISTS (SELECT 1 FROM alias_table WHERE id_ligne = 0 AND ligne LIKE '%vendor_name%')'''

[[norms.TRIPS.rulesets]]
restructure.columns.v_payment = "upper({v_payment_type})"
control = [{ name = "named", check = "{v_vendor_name} IS NOT NULL", action = "exclude" }]
filter = "{v_vendor_name} <> 'Test'"

[norms.TRIPS.rulesets.map]
vendor = "{v_vendor_name}"
picked_up = "{v_trip_pickup_datetime}"
passengers = "{v_passenger_count}"
payment = "{v_payment}"
net = "{v_total_amt}::float - {v_tip_amt}::float"
"""
SCRIPT = """
    import glob
    from accel.intake import Sandbox

    def main(urd):
        sandbox = Sandbox({name!r}, urd=urd)
        sandbox.register(*glob.glob({pattern!r}))
        sandbox.run()
        print('answer', urd.table('{name}.m.{table}').shape[1])
"""
_IMPORT = """
    def main(urd):
        print('answer', urd.build('csvimport', filename={path!r}).dataset().shape[1])
"""


def measure(bench: Bench) -> None:
    bench.accel.write_rules(_RULES)
    _one_large_file(bench)
    _small_files(bench)


def _one_large_file(bench: Bench) -> None:
    taxi.write_trips(bench.folder / "trips.csv", rows=bench.rows)
    header, rows = (bench.folder / "trips.csv").read_bytes().split(b"\n", 1)
    first, rest = rows.split(b"\n", 1)
    project, large, plain, versions = bench.accel, bench.folder / "large.csv", bench.folder / "plain.csv", count(1)

    def renew(round_number: int) -> None:
        # More rows at the top move every cut, so that no part is there already.
        content = b"\n".join([header, *[first] * next(versions), rest])
        for path in large, plain:
            path.write_bytes(content)

    def by_command() -> Iterator[bytes]:
        project.ax("intake", "register", "-s", "large", str(large)).run()
        project.ax("intake", "run", "-s", "large").run()
        yield b"answer %d" % project.rows_in("large.m.trip")

    def by_board() -> Iterator[bytes]:
        board.send("intake/register?sandbox=large", files=large)
        board.send("intake/run?sandbox=large", stage="map")
        yield b"answer %d" % project.rows_in("large.m.trip")

    project.write("build_large.py", SCRIPT.format(name="large", table="trip", pattern=str(large)))
    project.write("build_plain.py", _IMPORT.format(path=str(plain)))
    compare = partial(bench.compare, peers={"csvimport": project.ax("run", "plain")}, prepare=renew)
    compare("Script: intake of one file", project.ax("run", "large"), floor=1 / 2.5, goal=1 / 2)
    compare("Command: `ax intake register` and `run`", Call(by_command))
    with running_board(project) as board:
        board.page("")
        compare("Board: upload and run", Call(by_board))


def _small_files(bench: Bench) -> None:
    taxi.write_trips(bench.folder / "trips.csv", rows=50 * _SMALL_FILES, seed=1)
    header, *rows = (bench.folder / "trips.csv").read_bytes().splitlines(keepends=True)
    for number in range(_SMALL_FILES):
        (bench.folder / f"small-{number}.csv").write_bytes(b"".join([header, *rows[number::_SMALL_FILES]]))
    bench.accel.write(
        "build_small.py", SCRIPT.format(name="small", table="trip", pattern=str(bench.folder / "small-*.csv"))
    )
    first = bench.accel.ax("run", "small").run()
    again = bench.accel.ax("intake", "run", "-s", "small").run()
    if (counted := bench.accel.rows_in("small.m.trip")) != len(rows):
        raise BenchmarkError(f"Intake gave {counted} rows, and the files have {len(rows)}.")
    bench.timings.append(Timing("Intake of 1,000 small files, once", "the limit", first, 12, 1, 12 / 5))
    bench.timings.append(Timing("The same with nothing changed", "the limit", again, 2, 1, 2))
