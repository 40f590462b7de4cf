"""Partition a chain's new rows, so that equal values of one column share a slice."""

from typing import Any

from accel.methods.option_types import OptionString
from accel.ops.chains import new_rows
from accel.ops.rewriting import add_partitioned
from accel.runtime.running_job import RunningJob

options: Any = {
    "hashlabel": OptionString,
    "length": -1,  # At most this many of the newest links.
    "chain_slices": False,  # One dataset for each slice, chained.
    "caption": str,
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    rows = new_rows(datasets.source, datasets.previous, options.length)
    add_partitioned(
        job, rows, options.hashlabel, datasets.previous, chain_slices=options.chain_slices, caption=options.caption
    )
