"""Other tools, each as a short Python program that loads no more than it needs."""

import sys
from pathlib import Path

from benchmarks.commands import Command

DUCKDB_SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}

_DUCKDB = f"""
import duckdb
connection = duckdb.connect({{database!r}}, config=dict({list(DUCKDB_SETTINGS.items())}))
connection.execute('SET enable_progress_bar = false')
sql = connection.execute
"""
_PRINT_ROWS = "for row in sql({query!r}).fetchall(): print(*{prefix!r}, *row, sep={separator!r})"


def python(folder: Path, code: str) -> Command:
    return Command([sys.executable, "-c", code], folder)


def with_duckdb(folder: Path, code: str, *, database: str = ":memory:") -> Command:
    """The code has the function `sql`."""
    return python(folder, _DUCKDB.format(database=database) + code)


def duckdb_rows(folder: Path, query: str) -> Command:
    """Prints rows as `ax sql` does."""
    return with_duckdb(folder, _PRINT_ROWS.format(query=query, prefix=(), separator="\t"))


def duckdb_answer(folder: Path, query: str, *, database: str = ":memory:") -> Command:
    """Prints as the build scripts here do. A statement that writes rows answers with their number."""
    return with_duckdb(folder, _PRINT_ROWS.format(query=query, prefix=("answer",), separator=" "), database=database)


def with_polars(folder: Path, code: str) -> Command:
    return python(folder, f"import sys, polars as pl\n{code}")


def to_parquet(folder: Path, *, duckdb: str = "", polars: str = "") -> dict[str, Command]:
    """The tools that store the rows of a query, or of a lazy frame, and answer with their number."""
    count = "print('answer', pl.scan_parquet('out.parquet').select(pl.len()).collect().item())"
    commands = {
        "DuckDB": duckdb and duckdb_answer(folder, f"COPY ({duckdb}) TO 'out.parquet'"),
        "Polars": polars and with_polars(folder, f"{polars}.sink_parquet('out.parquet')\n{count}"),
    }
    return {name: command for name, command in commands.items() if command}
