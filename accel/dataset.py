"""Datasets, under the import path that the Accelerator has. Pickles name these classes by this module."""

from typing import TYPE_CHECKING, Any

from accel.datasets.dataset import Dataset, DatasetChain, DatasetList, WholeChain
from accel.datasets.manifest import Column, Run
from accel.datasets.skipping import SkipDataset, SkipSlice
from accel.jobs.specs import OpenDataset

if TYPE_CHECKING:
    from accel.runtime.writer import DatasetWriter

__all__ = [
    "Column",
    "Dataset",
    "DatasetChain",
    "DatasetList",
    "DatasetWriter",
    "OpenDataset",
    "Run",
    "SkipDataset",
    "SkipSlice",
    "WholeChain",
]


def __getattr__(name: str) -> Any:
    """The writer needs Arrow, which most commands do without."""
    if name != "DatasetWriter":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from accel.runtime.writer import DatasetWriter

    return DatasetWriter
