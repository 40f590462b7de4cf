"""A step of `ax module`: add checked rows to a table's, or merge them in by key."""

from typing import Any

from accel.loads.steps.importing import add_rows
from accel.runtime.running_job import RunningJob

options: Any = {"keys": [str], "patterns": {}}
datasets: Any = ("table", "rows")


def synthesis(job: RunningJob) -> None:
    report = add_rows(job, datasets.table or None, datasets.rows, options["keys"], options.patterns)
    job.json_save(report, sort_keys=False)
