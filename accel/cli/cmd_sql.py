"""ax sql"""

import re
import sys
from typing import Any

import click

from accel.cli.row_options import Style, style_options
from accel.datasets.dataset import Dataset
from accel.datasets.lean_arrow import import_arrow_without
from accel.datasets.specs import resolve_dataset
from accel.error import NoSuchJobError
from accel.store.store import Store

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
    import_arrow_without("numpy", "pandas")
    from concurrent.futures import ThreadPoolExecutor

    from accel.formats.sql.connection import READING_REMEDY, Connection, SqlError

    store = Store.current()
    text = sys.stdin.read() if query == "-" else query
    with ThreadPoolExecutor(1) as pool:
        # DuckDB starts on another core while the rest is imported.
        opening = pool.submit(Connection, memory_mb=memory_mb)
        from accel.cli.row_output import print_tables
        from accel.formats.sql.queries import prepare_query

    def chain(spec: str) -> list[Dataset]:
        try:
            return resolve_dataset(store, spec).chain()
        except NoSuchJobError as error:
            raise NoSuchJobError(f"{error} {READING_REMEDY}" if "." in spec else error) from None

    with opening.result() as connection:
        try:
            prepared = prepare_query(connection, text, chain, repeatable=False)
        except SqlError as error:
            if bare := _BARE_SPEC.search(text):
                raise SqlError(f'{error}\nA spec needs double quotes: "{bare[1]}".') from None
            raise
        print_tables(prepared.printable(), prepared.printed_types, Style(**options))
