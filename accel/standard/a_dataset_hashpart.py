"""Partition a chain's new rows, so that equal values of one column share a slice."""

from typing import Any

from accel.datasets.manifest import DEFAULT
from accel.datasets.pieces import rows_in, stacked
from accel.runtime.option_types import OptionString
from accel.runtime.running_job import RunningJob
from accel.standard.rewriting import NewRows, Rewriter

options: Any = {
    "hashlabel": OptionString,
    "length": -1,  # At most this many of the newest links.
    "chain_slices": False,  # One dataset for each slice, chained.
    "caption": str,
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    rows = NewRows.of(datasets.source, datasets.previous, options.length)
    hashlabel = rows.comparable(options.hashlabel, "partition on")
    slices = Rewriter(job, rows_in(rows.columns)).partition(rows, hashlabel)
    previous = datasets.previous
    if not options.chain_slices:
        job.add_dataset(rows.manifest(slices, hashlabel, caption=options.caption), previous=previous)
        return
    nothing = stacked([], rows.columns)
    for sliceno in range(len(slices)):
        alone = [piece if other == sliceno else nothing for other, piece in enumerate(slices)]
        name = DEFAULT if sliceno == len(slices) - 1 else str(sliceno)
        previous = job.add_dataset(rows.manifest(alone, hashlabel, caption=options.caption), name, previous=previous)
