"""A step of `ax module`: add checked rows to a table's, or merge them in by key."""

from typing import Any

from accel.loads.steps.adding import add_rows
from accel.runtime.running_job import RunningJob

options: Any = {"keys": [str]}
datasets: Any = ("table", "rows")


def synthesis(job: RunningJob) -> None:
    job.json_save(add_rows(job, datasets.table or None, datasets.rows, options["keys"]), sort_keys=False)
