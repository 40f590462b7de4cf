"""Make one dataset of a chain's new links, without copying their rows."""

from typing import Any

from accel.ops.chains import new_rows
from accel.ops.rewriting import Rewriter, manifest_of
from accel.runtime.running_job import RunningJob

datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    rows = new_rows(datasets.source, datasets.previous)
    hashlabel = rows.hashlabel
    shares = [rows.columns] if hashlabel is None else Rewriter(job, rows.count).partition(rows, hashlabel)
    job.add_dataset(manifest_of(rows, shares, hashlabel), previous=datasets.previous)
