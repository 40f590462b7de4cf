"""Intake: find each file's norm and validity date."""

from functools import cache
from typing import Any

from accel.intake.steps.files import Done, File, for_each
from accel.intake.steps.recognising import Recogniser
from accel.ops.row_blocks import Workbench
from accel.readers.compression import Source
from accel.runtime.running_job import RunningJob

options: Any = {
    "files": list,  # Each has `name`, `digest` and `content`.
    "rules": None,  # `match` and `validity` for each active norm.
}


def synthesis(job: RunningJob) -> None:
    encodings = job.setting("encodings")
    recogniser = cache(lambda: Recogniser(bench.connection, options.rules, encodings))

    def work(file: File) -> Done:
        return Done(facts=recogniser().recognise(Source.of_file(file["content"].filename(), file["name"])))

    with Workbench(job) as bench:
        for_each(job, options.files, work, [options.rules, encodings])
