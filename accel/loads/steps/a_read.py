"""A step of `ax module`: read and validate a file with an import module."""

from typing import Any

from accel.loads.steps.bases import ImportModule
from accel.loads.steps.plugins import start_module
from accel.loads.steps.staging import stage
from accel.runtime.running_job import RunningJob

options: Any = {"slug": "", "values": {}}
jobs: Any = ("module",)


def synthesis(job: RunningJob) -> None:
    job.json_save(stage(start_module(job, ImportModule, options, jobs.module)))
