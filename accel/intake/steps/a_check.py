"""Intake: try rules without any data. The result has each one's fault, or null."""

from typing import Any

from accel.intake.steps.checking import faults_in
from accel.runtime.running_job import RunningJob

options: Any = {"trials": list}


def synthesis(job: RunningJob) -> None:
    job.json_save(faults_in(job.store, options.trials))
