"""Jobs, under the import path that the Accelerator has."""

from accel.datasets.job import Job, JobWithFile
from accel.datasets.job_list import JobList

__all__ = ["Job", "JobList", "JobWithFile"]
