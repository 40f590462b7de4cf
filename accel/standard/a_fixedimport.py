"""Import a text file whose columns have fixed widths."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import importer_options
from accel.ops.importing_folders import import_files
from accel.readers.formats import FORMATS
from accel.runtime.running_job import RunningJob

options: Any = importer_options(FORMATS["fixed"])
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_files(job, FORMATS["fixed"], options, datasets.previous)
