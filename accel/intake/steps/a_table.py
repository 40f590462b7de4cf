"""Intake: put the files' rows of one table end to end. No data is written."""

from typing import Any

from accel.datasets.manifest import Column, Manifest
from accel.runtime.running_job import RunningJob

options: Any = {
    "columns": list,  # [name, type] for each.
    "sources": list,  # A dataset for each file.
}


def synthesis(job: RunningJob) -> None:
    manifests, columns = [source.manifest for source in options.sources], []
    for name, kind in options.columns:
        runs = [run for manifest in manifests for run in manifest.by_name[name].runs]
        columns.append(Column(name, kind, runs, any(run.nulls for run in runs)))
    job.add_dataset(Manifest(columns=columns, rows=sum(manifest.rows for manifest in manifests)))
