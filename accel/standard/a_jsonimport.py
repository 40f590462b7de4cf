"""Import a file with one JSON object a line. Each key becomes a column."""

from functools import partial
from typing import Any

from accel.dotdict import DotDict
from accel.ops.importing import FILE_OPTIONS, TEXT_OPTIONS, encodings_for, import_file
from accel.readers.json_lines import open_json_lines
from accel.runtime.running_job import RunningJob

options: Any = {**FILE_OPTIONS, **TEXT_OPTIONS}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    encodings = encodings_for(job, options)
    open_reader = partial(
        open_json_lines,
        scratch_folder=job.scratch_folder(),
        encoding=options.encoding,
        encodings=encodings,
        allow_bad=options.allow_bad,
    )
    return import_file(job, options, datasets.previous, open_reader, encodings)
