"""Take a snapshot of a feed into an archive: replace it, update it by key, or keep each row's history."""

from dataclasses import replace
from typing import Any

from accel.datasets.manifest import LATE_SNAPSHOT
from accel.methods.option_types import OptionEnum, Snapshot
from accel.ops.archiving import accumulate, as_utc, default_strategy, details_of, rebuild
from accel.ops.chains import given_source
from accel.runtime.running_job import RunningJob

options: Any = {
    "keys": [str],  # The columns that identify a row.
    "strategy": OptionEnum("rebuild overwrite history", none_ok=True),  # Default: overwrite with keys, else rebuild.
    "at": None,  # When the snapshot was taken. Default: the build's start.
}
datasets: Any = ("source", "into")
snapshot = Snapshot(time="at", state="into", timed_with="keys")


def synthesis(job: RunningJob) -> dict[str, int]:
    source, into, at = given_source(datasets.source), datasets.into or None, as_utc(options.at)
    strategy = options.strategy or default_strategy(into, options["keys"])
    if strategy == "rebuild":
        merged, newest = rebuild(job, source, into, options["keys"], at)
    else:
        merged, newest = accumulate(job, source, into, options["keys"], strategy, at)
    details = details_of(strategy, newest) | ({LATE_SNAPSHOT: str(at)} if at != newest else {})
    job.add_dataset(replace(merged.manifest, details=details))
    return {"outdated": 0, **merged.counts}
