"""Import a CSV file, plain or compressed, in file order. The dialect, titles, header and encoding are inferred."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import CSV_OPTIONS, encodings_for, from_options, import_file
from accel.readers.csv.dialect import CsvOptions
from accel.readers.csv.reader import open_csv
from accel.runtime.running_job import RunningJob

options: Any = dict(CSV_OPTIONS)
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    given, encodings = from_options(CsvOptions, options), encodings_for(job, options)
    return import_file(job, options, datasets.previous, lambda source: open_csv(source, given, encodings), encodings)
