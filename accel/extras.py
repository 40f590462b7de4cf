"""Option types and small containers, under the import path that the Accelerator has."""

from accel.datasets.job import JobWithFile
from accel.datasets.job_list import JobList
from accel.dotdict import DotDict
from accel.runtime.option_types import OptionDefault, OptionEnum, OptionString, RequiredOption

__all__ = ["DotDict", "JobList", "JobWithFile", "OptionDefault", "OptionEnum", "OptionString", "RequiredOption"]
