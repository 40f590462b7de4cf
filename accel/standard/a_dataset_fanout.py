"""Make a dataset for each value of a column, named after the value, of the other columns."""

from typing import Any

from accel.methods.option_types import OptionString
from accel.ops.chains import new_rows
from accel.ops.ordering import fan_out
from accel.runtime.running_job import RunningJob

options: Any = {
    "column": OptionString,
    "length": -1,  # At most this many of the newest links.
}
datasets: Any = ("source",)
jobs: Any = ("previous",)


def synthesis(job: RunningJob) -> None:
    rows = new_rows(datasets.source, jobs.previous, options.length)
    earlier = {dataset.name: dataset for dataset in jobs.previous.datasets} if jobs.previous else {}
    for name, manifest in fan_out(job, rows, options.column, earlier).items():
        job.add_dataset(manifest, name, previous=earlier.get(name))
