"""Editing one column of a table, against importing its file."""

from itertools import count
from pathlib import Path

from benchmarks import taxi
from benchmarks.harness import Bench

_MOST_MEMORY = 1 << 30
_MODULE = ("module", "run")
_IMPORT = """
    def main(urd):
        print(urd.build('csvimport', filename={path!r}, types='auto').dataset().shape[1])
"""


def measure(bench: Bench) -> None:
    path, project = bench.folder / "trips.csv", bench.accel
    taxi.write_trips(path, rows=bench.rows)
    versions = count()
    project.write("build_import.py", _IMPORT.format(path=str(path)))
    load = project.ax(*_MODULE, "csv-import", "--table", "trips", f"file={path}")
    bench.size("Memory: csv-import", ours=load.peak_memory(project.server), limit=_MOST_MEMORY)

    # Every row changes, and grows, so that no round finds its job or its parts made already.
    edit = project.ax(
        *(*_MODULE, "edit-text", "--table", "trips", "column=Payment_Type", f"updateLimit={bench.rows}"),
        *("regex=true", "old=^", "new=x"),
    )
    before = project.disk_bytes()
    bench.size("Memory: edit-text", ours=edit.peak_memory(project.server), limit=_MOST_MEMORY)
    # The import is stored as read and as typed, and has 18 columns.
    bench.size("Disk: edit-text of one column", ours=project.disk_bytes() - before, limit=before / 2 / 18)
    counts = {str(bench.rows).encode(), f"{bench.rows:,}".encode()}
    bench.compare(
        "Edit one column",
        edit,
        project.ax("run", "import"),
        peer_name="Importing the file",
        floor=2,
        goal=4,
        answer=lambda lines: any(word in counts for line in lines for word in line.split()),
        prepare=lambda round_number: _rename_first_column(path, next(versions)),
    )


def _rename_first_column(path: Path, version: int) -> None:
    """So that the import is not reused."""
    with path.open("r+b") as file:
        file.write(b"v%03d" % version)
