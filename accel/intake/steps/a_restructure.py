"""Intake: add computed columns to each file's rows."""

from typing import Any

from accel.intake.steps.row_stages import compute_each
from accel.runtime.running_job import RunningJob

options: Any = {
    "files": list,  # Each has `name`, `digest` and the dataset `source`.
    "rules": None,  # [name, SQL] for each column, in order.
}


def synthesis(job: RunningJob) -> None:
    compute_each(job, options.files, dict(options.rules), None)
