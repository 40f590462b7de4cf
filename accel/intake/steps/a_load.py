"""Intake: read each file into ARC's v_ and i_ columns."""

from typing import Any

from accel.intake.steps.files import Done, File, for_each
from accel.intake.steps.loading import load_file
from accel.readers.compression import Source
from accel.runtime.running_job import RunningJob

options: Any = {
    "files": list,  # Each has `name`, `digest`, `content`, `norm`, `periodicity` and `validity`.
    "rules": None,  # A ruleset's `load`.
}


def synthesis(job: RunningJob) -> None:
    def work(file: File) -> Done:
        source = Source.of_file(file["content"].filename(), file["name"])
        keys = {"id_source": "name", "id_norme": "norm", "periodicite": "periodicity", "validite": "validity"}
        return load_file(job, source, file["digest"], options.rules, {name: file[key] for name, key in keys.items()})

    for_each(job, options.files, work, [options.rules, job.setting("encodings")])
