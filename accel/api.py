"""The names that `from accel import ...` gives."""

from accel.datasets.dataset import Dataset
from accel.datasets.job import Job, JobWithFile
from accel.datasets.lists import DatasetList, JobList
from accel.dotdict import DotDict
from accel.error import (
    AcceleratorError,
    AccelError,
    BuildError,
    DatasetError,
    DatasetUsageError,
    InputError,
    JobError,
    NoSuchDatasetError,
    NoSuchJobError,
    NoSuchWorkdirError,
    ServerError,
    UrdConflictError,
    UrdError,
    UrdPermissionError,
    UserError,
)
from accel.runtime.option_types import OptionDefault, OptionEnum, OptionString, RequiredOption
from accel.runtime.status import dummy_status, status

__all__ = [
    "AccelError",
    "AcceleratorError",
    "BuildError",
    "Dataset",
    "DatasetError",
    "DatasetList",
    "DatasetUsageError",
    "DotDict",
    "InputError",
    "Job",
    "JobError",
    "JobList",
    "JobWithFile",
    "NoSuchDatasetError",
    "NoSuchJobError",
    "NoSuchWorkdirError",
    "OptionDefault",
    "OptionEnum",
    "OptionString",
    "RequiredOption",
    "ServerError",
    "UrdConflictError",
    "UrdError",
    "UrdPermissionError",
    "UserError",
    "dummy_status",
    "status",
]
