"""Import a CSV file, plain or compressed, in file order. The dialect, titles, header and encoding are inferred."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import IGNORED_CSV_OPTIONS, import_file, importer_options
from accel.readers.formats import FORMATS
from accel.runtime.running_job import RunningJob

options: Any = importer_options(FORMATS["csv"]) | IGNORED_CSV_OPTIONS
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_file(job, FORMATS["csv"], options, datasets.previous)
