"""Saving and loading pickles by file name."""

from typing import Any

from accel.datasets.dataset import NO_DEFAULT
from accel.jobs.job import RESULT, Job, SavedFile
from accel.runtime.current import current_job


def save(
    variable: Any,
    filename: str = RESULT,
    sliceno: int | None = None,
    temp: bool | None = None,
    background: bool = False,
) -> SavedFile:
    """The same as `job.save`."""
    return current_job("blob.save").save(variable, filename, sliceno, temp, background)


def load(
    filename: str = RESULT,
    jobid: str | None = None,
    sliceno: int | None = None,
    encoding: str = "bytes",
    default: Any = NO_DEFAULT,
) -> Any:
    """A file of the job `jobid`, or else of the running job. An input that was not given loads as `default`."""
    if jobid == "":
        return None if default is NO_DEFAULT else default
    job = Job(jobid) if jobid else current_job("blob.load without a jobid")
    return job.load(filename, sliceno, encoding, default)
