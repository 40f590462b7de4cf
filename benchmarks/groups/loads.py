"""Imports, edits and deletions through each interface, against a DuckDB database file and against a plain import."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import peers, taxi
from benchmarks.boards import Board, running_board
from benchmarks.commands import Call
from benchmarks.harness import Bench
from benchmarks.projects import Project

_MOST_MEMORY = 1 << 30
_SMALL_ROWS = 1000
_VERSIONS = count()
_IMPORT = """
    def main(urd):
        print('answer', urd.build('csvimport', filename={path!r}, types='auto').dataset().shape[1])
"""
_LOAD = """
    from accel import loads

    def main(urd):
        loads.run(urd, {slug!r}, table={table!r}, **{options!r})
"""
# Every row changes, and grows, so that no round finds its job or its parts made already.
_EDIT = {"column": "Payment_Type", "regex": "true", "old": "^", "new": "x", "updateLimit": "100000000"}

Options = dict[str, str | Path]
Interface = Callable[[str, str, Options], object]


def measure(bench: Bench) -> None:
    project, path = bench.accel, bench.folder / "trips.csv"
    with running_board(project) as board:
        board.page("")
        interfaces: dict[str, Interface] = {
            "Script": partial(_by_script, project),
            "Command": partial(_by_command, project),
            "Board": partial(_by_board, board),
        }
        for rows in _SMALL_ROWS, bench.rows:
            taxi.write_trips(path, rows=rows)
            for name, interface in interfaces.items():
                _against_duckdb(bench, name, interface, path, f"{rows:,} rows")
    _against_importing(bench, path)


def _by_script(project: Project, slug: str, table: str, options: Options) -> None:
    as_text = {name: str(value) for name, value in options.items()}
    project.write("build_load.py", _LOAD.format(slug=slug, table=table, options=as_text))
    project.ax("run", "load").run()


def _by_command(project: Project, slug: str, table: str, options: Options) -> None:
    project.ax(*_arguments(slug, table, options)).run()


def _arguments(slug: str, table: str, options: Options) -> list[str]:
    return ["module", "run", slug, "--table", table, *(f"{name}={value}" for name, value in options.items())]


def _by_board(board: Board, slug: str, table: str, options: Options) -> None:
    board.send(f"bulk/module/{slug}", **{"load-table": table, "load-action": "run"}, **options)


def _against_duckdb(bench: Bench, name: str, interface: Interface, path: Path, size: str) -> None:
    """Each answer is the number of rows that the table is left with."""
    table = ""

    def new_table(round_number: int) -> None:
        nonlocal table
        table = f"trips{_rename_first_column(path)}"

    def load(slug: str, options: Options) -> Iterator[bytes]:
        interface(slug, table, options)
        yield b"answer %d" % bench.accel.rows_in(table)

    def reloaded(round_number: int) -> None:
        new_table(round_number)
        _by_command(bench.accel, "csv-import", table, {"file": path})
        peers.duckdb_answer(bench.folder, creating, database="trips.db").run()

    def another_edit(round_number: int) -> None:
        # A script that runs again does not repeat a load.
        edit["new"] = f"x{round_number}"

    edit: Options = {**_EDIT}
    creating = f"CREATE OR REPLACE TABLE trips AS FROM '{path}'"
    deleted = "Passenger_Count = 4"
    cases: list[tuple[str, Options, str, Callable[[int], None]]] = [
        ("csv-import", {"file": path}, creating, new_table),
        ("edit-text", edit, "UPDATE trips SET Payment_Type = 'x0' || Payment_Type", another_edit),
        ("delete-rows", {"where": deleted, "updateLimit": "100000000"}, f"DELETE FROM trips WHERE {deleted}", reloaded),
    ]
    for slug, options, statement, prepare in cases:
        peer = peers.duckdb_answer(bench.folder, f"{statement}; SELECT count(*) FROM trips", database="trips.db")
        ours = Call(partial(load, slug, options))
        bench.compare(f"{name}: `{slug}`", ours, {"DuckDB": peer}, input=size, prepare=prepare)


def _against_importing(bench: Bench, path: Path) -> None:
    project = bench.accel
    project.write("build_import.py", _IMPORT.format(path=str(path)))
    _rename_first_column(path)
    before = project.disk_bytes()
    load = project.ax(*_arguments("csv-import", "trips", {"file": path}))
    bench.size("Memory: csv-import", ours=project.peak_memory(load), limit=_MOST_MEMORY)
    loaded = project.disk_bytes()
    edit = project.ax(*_arguments("edit-text", "trips", {**_EDIT}))
    bench.size("Memory: edit-text", ours=project.peak_memory(edit), limit=_MOST_MEMORY)
    # The import is stored as read and as typed, and has 18 columns.
    bench.size("Disk: edit-text of one column", ours=project.disk_bytes() - loaded, limit=(loaded - before) / 2 / 18)
    counts = {str(bench.rows).encode(), f"{bench.rows:,}".encode()}

    def new_content(round_number: int) -> None:
        _rename_first_column(path)

    bench.compare(
        "Edit one column",
        edit,
        {"importing the file": project.ax("run", "import")},
        floor=2,
        goal=4,
        answer=lambda lines: any(word in counts for line in lines for word in line.split()),
        prepare=new_content,
    )


def _rename_first_column(path: Path) -> int:
    """So that the import is not reused."""
    with path.open("r+b") as file:
        file.write(b"v%03d" % (version := next(_VERSIONS)))
    return version
