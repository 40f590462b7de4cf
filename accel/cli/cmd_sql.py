"""ax sql"""

import re
import sys
from importlib import import_module
from itertools import chain
from typing import Any

import click

from accel.base.errors import NoSuchJobError
from accel.cli.row_options import Style, style_options
from accel.datasets.lean_arrow import arrow_kept_lean, import_arrow_for_command
from accel.sql.lean_duckdb import import_duckdb_for_command

_BARE_SPEC = re.compile(r"(?i)\b(?:from|join)\s+(@[\w.]+|\w+[-/][\w/]+)")


@click.command("sql")
@click.argument("query")
@style_options
@click.option("--memory-mb", type=click.IntRange(min=1), metavar="N", help="Use the disk beyond this much memory.")
def command(query: str, memory_mb: int | None, **options: Any) -> None:
    """Run a SELECT over datasets, in DuckDB's SQL.

    A table is any spec in double quotes, and stands for that whole chain. A QUERY of - is read from standard input.

    \b
      ax sql 'SELECT vendor, sum(fare) FROM "@trips" GROUP BY 1'
    """
    import_duckdb_for_command()
    from concurrent.futures import ThreadPoolExecutor

    from accel.sql.connection import READING_REMEDY, Connection, SqlError

    text = sys.stdin.read() if query == "-" else query
    # Imports are much of a short query's time, so they are made while DuckDB starts and while it runs.
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(Connection, memory_mb=memory_mb)
        from accel.datasets.dataset import Dataset
        from accel.jobs.specs import resolve_dataset
        from accel.sql.queries import prepare_query
        from accel.store.store import Store

        if "@" in text:
            import_module("accel.jobs.urd_specs")

    def links(spec: str) -> list[Dataset]:
        try:
            return resolve_dataset(store, spec).chain()
        except NoSuchJobError as error:
            raise NoSuchJobError(f"{error} {READING_REMEDY}" if "." in spec else error) from None

    with opening.result() as connection, arrow_kept_lean():
        store = Store.current()
        try:
            prepared = prepare_query(connection, text, links, repeatable=False)
        except SqlError as error:
            if bare := _BARE_SPEC.search(text):
                raise SqlError(f'{error}\nA spec needs double quotes: "{bare[1]}".') from None
            raise
        if "pyarrow" in sys.modules:
            # The query's own threads may use it.
            _import_printing()
        tables = prepared.printable(meanwhile=_import_printing)
        first = next(tables)
        from accel.cli.row_printer import print_tables

        print_tables(chain([first], tables), prepared.printed_types, Style(**options))


def _import_printing() -> None:
    import_arrow_for_command()
    import_module("accel.cli.row_printer")
