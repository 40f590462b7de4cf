"""Intake of many small files, and of one large one."""

from benchmarks import taxi
from benchmarks.commands import BenchmarkError, lines_starting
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
_INTAKE = """
    import glob
    from accel.intake import Sandbox

    def main(urd):
        sandbox = Sandbox({name!r}, urd=urd)
        sandbox.register(*glob.glob({pattern!r}))
        sandbox.run()
        print('answer', urd.table('{name}.m.trip').shape[1])
"""
_IMPORT = """
    def main(urd):
        print('answer', urd.build('csvimport', filename={path!r}).dataset().shape[1])
"""


def measure(bench: Bench) -> None:
    (bench.accel.folder / "intake").mkdir()
    (bench.accel.folder / "intake" / "trips.toml").write_text(_RULES)
    _one_large_file(bench)
    _small_files(bench)


def _one_large_file(bench: Bench) -> None:
    taxi.write_trips(bench.folder / "trips.csv", rows=bench.rows)
    header, rows = (bench.folder / "trips.csv").read_bytes().split(b"\n", 1)
    first, rest = rows.split(b"\n", 1)

    def renew(round_number: int) -> None:
        # More rows at the top move every cut, so that no part is there already.
        for name in "large", "plain":
            (bench.folder / f"{name}.csv").write_bytes(b"\n".join([header, *[first] * (round_number + 1), rest]))

    bench.accel.write("build_large.py", _INTAKE.format(name="large", pattern=str(bench.folder / "large.csv")))
    bench.accel.write("build_plain.py", _IMPORT.format(path=str(bench.folder / "plain.csv")))
    ours, plain = bench.accel.ax("run", "large"), bench.accel.ax("run", "plain")
    work, answer = "Intake of one file, all stages", lines_starting("answer")
    bench.compare(work, ours, plain, peer_name="csvimport", floor=1 / 2.5, goal=1 / 2, answer=answer, prepare=renew)


def _small_files(bench: Bench) -> None:
    taxi.write_trips(bench.folder / "trips.csv", rows=50 * _SMALL_FILES, seed=1)
    header, *rows = (bench.folder / "trips.csv").read_bytes().splitlines(keepends=True)
    for number in range(_SMALL_FILES):
        (bench.folder / f"small-{number}.csv").write_bytes(b"".join([header, *rows[number::_SMALL_FILES]]))
    bench.accel.write("build_small.py", _INTAKE.format(name="small", pattern=str(bench.folder / "small-*.csv")))
    first = bench.accel.ax("run", "small").run()
    again = bench.accel.ax("intake", "run", "-s", "small").run()
    counted = bench.accel.ax("sql", 'SELECT count(*) FROM "@small.m.trip"').answer(b"".join)
    if counted != b"%d\n" % len(rows):
        raise BenchmarkError(f"Intake gave {counted!r} rows, and the files have {len(rows)}.")
    bench.timings.append(Timing("Intake of 1,000 small files, once", "The limit", first, 60, 1, 4))
    bench.timings.append(Timing("The same with nothing changed", "The limit", again, 2, 1, 2))
