"""Importing with types, and files that are less plain than the plain case."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import peers, taxi
from benchmarks.commands import Command
from benchmarks.harness import Bench

_VERSIONS = count()
_SCRIPT = """
    def main(urd):
        job = urd.build('csvimport', filename={path!r}, **{options!r})
        print('answer', job.dataset().shape[1] + job.load().num_broken_lines)
"""


def measure(bench: Bench) -> None:
    path = bench.folder / "trips.csv"
    taxi.write_trips(path, rows=bench.rows)
    plain = path.read_bytes()

    def importer(name: str, **options: object) -> Command:
        target = bench.folder / f"{name}.csv"
        bench.accel.write(f"build_{name}.py", _SCRIPT.format(path=str(target), options=options))
        return bench.accel.ax("run", name)

    typed, renew = importer("typed", types="auto"), partial(_write_anew, bench.folder, {"typed": plain})
    scan = "pl.scan_csv('typed.csv', try_parse_dates=True, infer_schema_length=10_000)"
    others = peers.to_parquet(bench.folder, duckdb="FROM 'typed.csv'", polars=scan)
    for peer, floor, goal in ("DuckDB", 1, 2), ("Polars", 0, 1):
        bench.compare("Import with types='auto'", typed, {peer: others[peer]}, floor=floor, goal=goal, prepare=renew)

    reference = importer("plain")
    middle = plain.index(b"\n", len(plain) // 2)
    variants: dict[str, Callable[[], bytes]] = {
        "cp1252": lambda: plain.replace(b"VTS", "VéS".encode("cp1252")),
        "quoted": lambda: b'"' + plain[:-1].replace(b",", b'","').replace(b"\n", b'"\n"') + b'"\n',
        "one_bad_row": lambda: plain[:middle] + b",x" + plain[middle:],
    }
    for name, make in variants.items():
        data = make()
        # The limit is per byte, and quotes add bytes.
        even = len(plain) / len(data)
        bench.compare(
            f"Import: {name.replace('_', ' ')}",
            importer(name, allow_bad=True),
            {"the plain file": reference},
            floor=0.8 if name == "one_bad_row" else round(even / 2, 2),
            goal=round(even, 2),
            prepare=partial(_write_anew, bench.folder, {name: data, "plain": plain}),
        )


def _write_anew(folder: Path, files: dict[str, bytes], round_number: int) -> None:
    """Each time with another first column name, so that nothing is reused."""
    for name, data in files.items():
        first = data.startswith(b'"')
        (folder / f"{name}.csv").write_bytes(b"%bv%d%b" % (data[:first], next(_VERSIONS), data[first:]))
