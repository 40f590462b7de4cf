"""Import a Parquet file. Lists, structs and maps become json."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import import_file, importer_options
from accel.readers.formats import FORMATS
from accel.runtime.running_job import RunningJob

options: Any = importer_options(FORMATS["parquet"])
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_file(job, FORMATS["parquet"], options, datasets.previous)
