"""Datasets, under the import path that the Accelerator has."""

from accel.datasets.dataset import Dataset, SkipDataset, SkipSlice
from accel.datasets.lists import DatasetChain, DatasetList
from accel.runtime.writer import DatasetWriter

__all__ = ["Dataset", "DatasetChain", "DatasetList", "DatasetWriter", "SkipDataset", "SkipSlice"]
