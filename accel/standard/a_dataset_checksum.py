"""A 128-bit checksum of one dataset's values, in the result's `sum`."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.chains import given_source
from accel.ops.checksums import link_sums
from accel.runtime.running_job import RunningJob

options: Any = {
    "columns": {str},  # All, if empty.
    "sort": True,  # Ignore the order of the rows.
}
datasets: Any = ("source",)
jobs: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    source = given_source(datasets.source)
    (total,), columns = link_sums(job, [source], options.columns or (), sort=options.sort)
    print(f"{total:032x}")
    return DotDict(sum=total, sort=options.sort, columns=columns, source=source)
