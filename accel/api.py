"""The names that `from accel import ...` gives."""

from accel.base.errors import (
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
from accel.datasets.dataset import Dataset, SkipDataset, SkipSlice
from accel.datasets.lists import DatasetChain, DatasetList
from accel.dotdict import DotDict
from accel.jobs.job import Job, JobWithFile
from accel.jobs.job_list import JobList
from accel.jobs.opening import open_dataset
from accel.methods.option_types import OptionDefault, OptionEnum, OptionString, RequiredOption
from accel.runtime.status import dummy_status, status
from accel.subjobs import build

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
    "build",
    "dummy_status",
    "open_dataset",
    "status",
]
