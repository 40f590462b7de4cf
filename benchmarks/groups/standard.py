"""Partitioning, sorting and exporting a typed chain of trips."""

from functools import partial

from benchmarks import taxi
from benchmarks.harness import Bench

_LINKS = 3
_KEY = "Trip_Pickup_DateTime"
_MEMORY_LIMIT = 800e6
_TYPES = {
    **dict.fromkeys(["Payment_Type", "vendor_name"], "unicode:utf-8"),
    **dict.fromkeys([_KEY, "Trip_Dropoff_DateTime"], "datetime:%Y-%m-%d %H:%M:%S"),
    **dict.fromkeys(["Passenger_Count", "Rate_Code", "store_and_forward"], "int32_10+None"),
    **dict.fromkeys(["Trip_Distance", "Start_Lon", "Start_Lat", "End_Lon", "End_Lat", "Fare_Amt"], "float64"),
    **dict.fromkeys(["surcharge", "mta_tax", "Tip_Amt", "Tolls_Amt", "Total_Amt"], "float64+None"),
}

# A column with a new name makes the work new, and every part that it writes too.
_RELABEL = """
    options = {'label': ''}
    datasets = ('source', 'previous')

    def synthesis():
        datasets.source.link_to_here(rename={'vendor_name': options.label}, override_previous=datasets.previous)
"""
_SCRIPT = """
    from zlib import crc32

    def digests(rows):
        return [crc32(repr(row).encode()) for row in rows]

    def main(urd):
        imported = typed = source = None
        for filename in {files!r}:
            imported = urd.build('csvimport', filename=filename, previous=imported)
            typed = urd.build('dataset_type', source=imported, column2type={types!r}, previous=typed)
            source = urd.build('relabel', source=typed, label={label!r}, previous=source)
        {work}
"""
_CASES = [
    (
        "Hash partition",
        f"'dataset_hashpart', hashlabel={_KEY!r}",
        f"sum(digests(job.dataset().iterate_chain(None, [{_KEY!r}, 'Total_Amt'], hashlabel={_KEY!r})))",
    ),
    (
        "Sort",
        f"'dataset_sort', sort_columns=[{_KEY!r}, 'Total_Amt'], sort_across_slices=True",
        f"hash(tuple(digests(job.dataset().iterate(None, [{_KEY!r}, 'Total_Amt']))))",
    ),
    (
        "Export",
        "'csvexport', chain_source=True, none_as='', labels=sorted(source.dataset().columns)",
        "sum(digests(job.open('result.csv')))",
    ),
]


def measure(bench: Bench) -> None:
    files = [bench.folder / f"trips-{number}.csv" for number in range(_LINKS)]
    for number, path in enumerate(files):
        taxi.write_trips(path, rows=bench.rows, seed=number)
    bench.write("a_relabel.py", _RELABEL)

    def ask_for_new_work(call: str, answer: str, round_number: int) -> None:
        script = partial(_SCRIPT.format, files=list(map(str, files)), types=_TYPES, label=f"vendor_{round_number}")
        bench.write("build_source.py", script(work=""))
        for command in bench.both("run", "source"):
            command.run()
        # Only the first round is checked, and it is not timed.
        check = "" if round_number else f"; print('answer', {answer})"
        bench.write("build_work.py", script(work=f"job = urd.build({call}, source=source){check}"))

    for work, call, answer in _CASES:
        prepare = partial(ask_for_new_work, call, answer)
        ours, peer = bench.both("run", "work")
        bench.compare(work, ours, peer, floor=2, goal=4, prepare=prepare)
        prepare(bench.rounds + 1)
        memory = bench.accel.peak_memory(ours)
        bench.size(f"{work}: peak memory, servers included", ours=memory, limit=_MEMORY_LIMIT)
