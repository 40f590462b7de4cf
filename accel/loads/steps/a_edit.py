"""A step of `ax module`: apply an edit module to a table's rows."""

from typing import Any

from accel.loads.steps.bases import EditModule
from accel.loads.steps.editing import Edit
from accel.loads.steps.patterns import patterns_of
from accel.loads.steps.plugins import start_module
from accel.ops.row_blocks import Workbench
from accel.runtime.running_job import RunningJob
from accel.sql.views import Source

options: Any = {"slug": "", "values": {}}
datasets: Any = ("table",)
jobs: Any = ("module",)


def synthesis(job: RunningJob) -> None:
    module = start_module(job, EditModule, options, jobs.module)
    with Workbench(job) as bench:
        report = Edit(bench, module, Source.of(datasets.table.chain())).run(patterns_of(datasets.table))
    job.json_save(report, sort_keys=False)
