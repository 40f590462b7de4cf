"""Intake: keep those of each file's rows that meet a condition."""

from typing import Any

from accel.intake.steps.row_stages import compute_each
from accel.runtime.running_job import RunningJob

options: Any = {
    "files": list,  # Each has `name`, `digest` and the dataset `source`.
    "rules": None,  # The condition.
}


def synthesis(job: RunningJob) -> None:
    compute_each(job, options.files, {}, options.rules)
