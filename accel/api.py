"""The names that `from accel import ...` gives."""

from accel.datasets.dataset import Dataset, SkipDataset, SkipSlice
from accel.datasets.job import Job, JobWithFile
from accel.datasets.job_list import JobList
from accel.datasets.lists import DatasetChain, DatasetList
from accel.datasets.opening import open_dataset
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
    "DatasetChain",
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
    "SkipDataset",
    "SkipSlice",
    "UrdConflictError",
    "UrdError",
    "UrdPermissionError",
    "UserError",
    "dummy_status",
    "open_dataset",
    "status",
]
