"""Import the CSV files in a zip archive, each as a dataset named after it. Takes every csvimport option."""

from collections import OrderedDict
from typing import Any

from accel.dotdict import DotDict
from accel.methods.option_types import OptionEnum
from accel.ops.importing import IGNORED_CSV_OPTIONS, importer_options
from accel.ops.importing_zips import import_zip
from accel.readers.formats import FORMATS
from accel.runtime.running_job import RunningJob

options: Any = {
    **importer_options(FORMATS["csv"]),
    **IGNORED_CSV_OPTIONS,
    "inside_filenames": OrderedDict(),  # Member to dataset name.
    "include_re": "",
    "exclude_re": "",
    "strip_dirs": False,
    "chaining": OptionEnum("off on by_filename by_dsname by_dict by_ziporder")["on"],
}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    return import_zip(job, FORMATS["csv"], options, datasets.previous)
