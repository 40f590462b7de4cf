"""Import a Parquet file. Lists, structs and maps become json."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import importer_options
from accel.ops.importing_folders import import_files
from accel.readers.formats import FORMATS
from accel.runtime.running_job import RunningJob

options: Any = importer_options(FORMATS["parquet"])
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_files(job, FORMATS["parquet"], options, datasets.previous)
