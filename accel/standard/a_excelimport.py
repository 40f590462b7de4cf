"""Import one sheet of a workbook: xlsx, xlsb, xls or ods."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import FILE_OPTIONS, HEADING_OPTIONS, from_options, import_file
from accel.readers.headings import HeadingOptions
from accel.readers.workbooks import open_sheet
from accel.runtime.running_job import RunningJob

options: Any = {**FILE_OPTIONS, **HEADING_OPTIONS, "sheet": None}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    heading = from_options(HeadingOptions, options)
    return import_file(job, options, datasets.previous, lambda source: open_sheet(source, options.sheet, heading))
