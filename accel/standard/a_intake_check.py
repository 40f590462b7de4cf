"""Intake: try rules without any data. The result has each one's fault, or null."""

from typing import Any

from accel.runtime.running_job import RunningJob
from accel.standard.intake.checking import faults_in

options: Any = {"trials": list}


def synthesis(job: RunningJob) -> None:
    job.json_save(faults_in(job.store, options.trials))
