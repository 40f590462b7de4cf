"""Import a Parquet file. Lists, structs and maps become json."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import FILE_OPTIONS, import_file
from accel.readers.parquet_files import open_parquet
from accel.runtime.running_job import RunningJob

options: Any = {name: declared for name, declared in FILE_OPTIONS.items() if name != "lineno_label"}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_file(job, options, datasets.previous, open_parquet)
