"""A step of `ax module`: read and validate a file with an import module."""

from typing import Any

from accel.loads.modules import ImportModule
from accel.loads.plugins import start_module
from accel.loads.steps.importing import stage
from accel.runtime.running_job import RunningJob

options: Any = {"slug": "", "values": {}}
jobs: Any = ("module",)


def synthesis(job: RunningJob) -> None:
    job.json_save(stage(start_module(job, ImportModule, options, jobs.module)))
