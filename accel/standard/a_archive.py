"""Take a snapshot of a feed into an archive: replace it, update it by key, or keep each row's history."""

from typing import Any

from accel.methods.option_types import OptionEnum, Snapshot
from accel.ops.archiving import archive
from accel.ops.chains import given_source
from accel.runtime.running_job import RunningJob

options: Any = {
    "keys": [str],  # The columns that identify a row.
    "strategy": OptionEnum("rebuild overwrite history", none_ok=True),  # Default: overwrite with keys, else rebuild.
    "at": None,  # When the snapshot was taken. Default: the build's start.
    "allow_missing": None,  # Columns that a snapshot may lack although it brings new ones, or True for any.
}
datasets: Any = ("source", "into")
snapshot = Snapshot(time="at", state="into", timed_with="keys")


def synthesis(job: RunningJob) -> dict[str, int]:
    source, into = given_source(datasets.source), datasets.into or None
    manifest, counts = archive(job, source, into, options["keys"], options.strategy, options.at, options.allow_missing)
    job.add_dataset(manifest)
    return counts
