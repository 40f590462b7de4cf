"""A step of `ax module`: apply an edit module to a table's rows."""

from typing import Any

from accel.formats.sql.pieces import Workbench
from accel.formats.sql.views import Source
from accel.runtime.running_job import RunningJob
from accel.standard.loading.bases import EditModule
from accel.standard.loading.editing import Edit
from accel.standard.loading.patterns import patterns_of
from accel.standard.loading.plugins import start_module

options: Any = {"slug": "", "values": {}}
datasets: Any = ("table",)
jobs: Any = ("module",)


def synthesis(job: RunningJob) -> None:
    module = start_module(job, EditModule, options, jobs.module)
    with Workbench(job) as bench:
        report = Edit(bench, module, Source.of(datasets.table.chain())).run(patterns_of(datasets.table))
    job.json_save(report, sort_keys=False)
