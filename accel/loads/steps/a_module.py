"""A step of `ax module`: run a module's file, and keep its details and its source."""

from dataclasses import asdict
from typing import Any

from accel.identity.reads import Places
from accel.loads.modules import described
from accel.loads.plugins import SNAPSHOT, Snapshot, code_of
from accel.methods.option_types import OptionString
from accel.runtime.running_job import RunningJob

options: Any = {
    "source": OptionString,  # The file's place, such as 'project:modules/prices.py'.
    "code": "",  # The digest of its code, which covers the versions of the packages that it imports.
}


def synthesis(job: RunningJob) -> None:
    places = Places(job.store.project)
    snapshot = Snapshot.of(code_of(job.store.project, places.path(options.source)), places)
    job.save(asdict(snapshot), SNAPSHOT)
    job.json_save(described(*snapshot.run(places)))
