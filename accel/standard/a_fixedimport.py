"""Import a text file whose columns have fixed widths."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import import_file, importer_options
from accel.readers.formats import FORMATS
from accel.runtime.running_job import RunningJob

options: Any = importer_options(FORMATS["fixed"])
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_file(job, FORMATS["fixed"], options, datasets.previous)
