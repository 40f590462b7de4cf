"""Intake: check each file's rows against rules."""

from typing import Any

from accel.intake.steps.row_stages import control_each
from accel.runtime.running_job import RunningJob

options: Any = {
    "files": list,  # Each has `name`, `digest` and the dataset `source`.
    "rules": None,  # As for the method control.
}


def synthesis(job: RunningJob) -> None:
    control_each(job, options.files, options.rules)
