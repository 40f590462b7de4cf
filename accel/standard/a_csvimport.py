"""Import a CSV file, plain or compressed, in file order. The dialect, titles, header and encoding are inferred."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import IGNORED_CSV_OPTIONS, importer_options
from accel.ops.importing_folders import import_files
from accel.readers.formats import FORMATS
from accel.runtime.running_job import RunningJob

options: Any = importer_options(FORMATS["csv"]) | IGNORED_CSV_OPTIONS
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_files(job, FORMATS["csv"], options, datasets.previous)
