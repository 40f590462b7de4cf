"""Make one dataset of a chain's new links, without copying their rows."""

from typing import Any

from accel.datasets.pieces import rows_in
from accel.ops.rewriting import NewRows, Rewriter
from accel.runtime.running_job import RunningJob

datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    rows = NewRows.of(datasets.source, datasets.previous)
    hashlabel = rows.hashlabel
    pieces = [rows.columns] if hashlabel is None else Rewriter(job, rows_in(rows.columns)).partition(rows, hashlabel)
    job.add_dataset(rows.manifest(pieces, hashlabel), previous=datasets.previous)
