"""Option types and small containers, under the import path that the Accelerator has."""

from accel.dotdict import DotDict
from accel.jobs.job import JobList, JobWithFile
from accel.methods.option_types import OptionDefault, OptionEnum, OptionString, RequiredOption

__all__ = ["DotDict", "JobList", "JobWithFile", "OptionDefault", "OptionEnum", "OptionString", "RequiredOption"]
