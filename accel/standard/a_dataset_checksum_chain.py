"""The checksums of a chain's links, combined in the result's `sum`."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.chains import given_source
from accel.ops.checksums import combined, link_sums
from accel.runtime.running_job import RunningJob

options: Any = {
    "columns": {str},  # All, if empty.
    "sort": True,  # Ignore the order of the rows within each link.
    "chain_length": -1,  # At most this many of the newest links.
}
datasets: Any = ("source", "stop")
jobs: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    links = list(given_source(datasets.source).chain(length=options.chain_length, stop_ds=datasets.stop))
    sums, columns = link_sums(job, links, options.columns or (), sort=options.sort)
    total = combined(sums)
    print(f"{total:032x}")
    return DotDict(sum=total, sort=options.sort, columns=columns, sources=links)
