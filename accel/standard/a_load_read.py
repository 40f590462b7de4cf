"""A step of `ax module`: read and validate a file with an import module."""

from typing import Any

from accel.runtime.running_job import RunningJob
from accel.standard.loading.bases import ImportModule
from accel.standard.loading.plugins import start_module
from accel.standard.loading.staging import stage

options: Any = {"slug": "", "values": {}}
jobs: Any = ("module",)


def synthesis(job: RunningJob) -> None:
    job.json_save(stage(start_module(job, ImportModule, options, jobs.module)))
