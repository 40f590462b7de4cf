"""The importers of other formats, and `replicate` from a web server and from SQLite, small and large."""

import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import polars as pl

from benchmarks import peers
from benchmarks.commands import Command
from benchmarks.features import job_feature
from benchmarks.harness import Bench
from benchmarks.orders import PLAIN

_SMALL_ROWS = 1000
# A workbook of this many times fewer rows takes about as long.
_SHEET_SHARE = 10
_WIDTHS = {"id": 9, "shop": 10, "amount": 9, "note": 28, "state": 9}


def measure(bench: Bench) -> None:
    for rows, size in (_SMALL_ROWS, "small"), (bench.rows // 2, "large"):
        (folder := bench.folder / size).mkdir()
        _write_files(folder, rows)
        with _web_server(folder) as address:
            for name, file, call, others in _cases(folder, address):
                it = job_feature(bench.accel, name, call, others, touched=folder / file)
                bench.compare(it.name, it.ours, it.peers, input=size, prepare=it.prepare)


def _cases(folder: Path, address: str) -> Iterator[tuple[str, str, str, dict[str, Command]]]:
    """What to call the work, the file that it reads, our call, and the peers."""
    storing = partial(peers.to_parquet, folder)
    starts = [sum(list(_WIDTHS.values())[:place]) for place in range(len(_WIDTHS))]
    cuts = ", ".join(
        f"trim(line[{start + 1}:{start + width}]) AS {name}"
        for start, (name, width) in zip(starts, _WIDTHS.items(), strict=True)
    )
    unzipped = "pl.scan_csv(__import__('zipfile').ZipFile('orders.zip').read('orders.csv'), infer_schema=False)"
    sheet = (
        "import pandas\nsheet = pandas.read_excel('orders.xlsx', engine='calamine')\nsheet.to_parquet('out.parquet')"
    )
    for method, file, options, others in (
        (
            "parquetimport",
            "orders.parquet",
            "",
            storing(duckdb="FROM 'orders.parquet'", polars="pl.scan_parquet('orders.parquet')"),
        ),
        (
            "jsonimport",
            "orders.jsonl",
            "",
            storing(duckdb="FROM 'orders.jsonl'", polars="pl.scan_ndjson('orders.jsonl')"),
        ),
        ("csvimport_zip", "orders.zip", "", storing(polars=unzipped)),
        ("excelimport", "orders.xlsx", "", {"pandas": peers.python(folder, f"{sheet}\nprint('answer', len(sheet))")}),
        (
            "fixedimport",
            "orders.txt",
            f", widths={list(_WIDTHS.values())}",
            storing(duckdb=f"SELECT {cuts} FROM read_csv('orders.txt', delim='|', header=true, names=['line'])"),
        ),
    ):
        yield f"`{method}`", file, f"{method!r}, filename={str(folder / file)!r}{options}", others

    url = f"{address}/orders.csv"
    downloaded = f"pl.scan_csv(__import__('urllib.request').request.urlopen({url!r}).read(), infer_schema=False)"
    yield "`replicate` over HTTP", "orders.csv", f"'replicate', url={url!r}", storing(polars=downloaded)
    selected = "pl.read_database('SELECT * FROM orders', __import__('sqlite3').connect('orders.db')).lazy()"
    call = f"'replicate', url='sqlite:///{folder}/orders.db', table='orders'"
    yield "`replicate` from SQLite", "orders.db", call, storing(polars=selected)


def _write_files(folder: Path, rows: int) -> None:
    path = PLAIN.write(folder, rows)
    orders = pl.read_csv(path, try_parse_dates=True)
    orders.write_parquet(folder / "orders.parquet")
    orders.write_ndjson(folder / "orders.jsonl")
    orders.head(max(rows // _SHEET_SHARE, _SMALL_ROWS)).write_excel(folder / "orders.xlsx")
    with zipfile.ZipFile(folder / "orders.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        archive.write(path, path.name)
    header = "".join(name.ljust(width) for name, width in _WIDTHS.items())
    padded = pl.concat_str(pl.col(name).cast(pl.String).str.pad_end(width) for name, width in _WIDTHS.items())
    orders.select(padded.alias(header)).write_csv(folder / "orders.txt")
    with closing(sqlite3.connect(folder / "orders.db")) as database, database:
        database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, shop TEXT, amount REAL, note TEXT, state TEXT)")
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?)", orders.select(*_WIDTHS).iter_rows())


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextmanager
def _web_server(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder)) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
