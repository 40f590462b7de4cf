"""Import a text file whose columns have fixed widths."""

from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import (
    FILE_OPTIONS,
    HEADING_OPTIONS,
    TEXT_OPTIONS,
    encodings_for,
    from_options,
    import_file,
)
from accel.readers.fixed_width import FixedOptions, open_fixed
from accel.runtime.running_job import RunningJob

options: Any = {**FILE_OPTIONS, **HEADING_OPTIONS, **TEXT_OPTIONS, "widths": [int], "positions": []}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    given, encodings = from_options(FixedOptions, options), encodings_for(job, options)
    return import_file(job, options, datasets.previous, lambda source: open_fixed(source, given, encodings), encodings)
