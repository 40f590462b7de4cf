"""Jobs, under the import path that the Accelerator has. Pickles name these classes by this module."""

from accel.jobs.job import Job, JobList, JobWithFile, SavedFile

__all__ = ["Job", "JobList", "JobWithFile", "SavedFile"]
