"""Jobs, under the import path that the Accelerator has."""

from accel.jobs.job import Job, JobWithFile
from accel.jobs.job_list import JobList

__all__ = ["Job", "JobList", "JobWithFile"]
