"""Jobs, under the import path that the Accelerator has."""

from accel.datasets.job import Job, JobWithFile
from accel.datasets.lists import JobList

__all__ = ["Job", "JobList", "JobWithFile"]
