"""A step of `ax module`: write a table's rows to a file in the job, with an export module."""

from pathlib import Path
from typing import Any

from accel.base.errors import UserError
from accel.datasets.rows import StoredRows
from accel.loads.modules import ExportModule
from accel.loads.plugins import start_module
from accel.runtime.running_job import RunningJob

options: Any = {"slug": "", "values": {}}
datasets: Any = ("table",)
jobs: Any = ("module",)


def synthesis(job: RunningJob) -> None:
    module = start_module(job, ExportModule, options, jobs.module)
    rows = StoredRows.of(datasets.table.chain(), module.options.columns or None)
    table = job.add_dataset(StoredRows.over(job.store, rows.columns).manifest())
    # In a folder, so that no name can clash with the job's own files.
    file = Path(job.filename("export"), module.options.file)
    file.parent.mkdir()
    module.write(table, file)
    if not file.is_file():
        raise UserError(f"{type(module).__name__}.write made no file. Write to the path that it is given.")
    job.json_save({"counts": {"exported": rows.count}})
