"""Intake: keep the content of files, and of archives' members. The result names each one's file in this job."""

import os
from itertools import count
from typing import Any

from accel.base.errors import InputError
from accel.intake.steps.files import Done, File, for_each
from accel.intake.steps.keeping import copy_file, write_stream
from accel.readers.archives import members_of
from accel.readers.compression import Source
from accel.runtime.running_job import RunningJob

options: Any = {"files": list}  # Each has an absolute `path`.


def synthesis(job: RunningJob) -> None:
    numbers, scratch = count(), job.scratch_folder()

    def keep(file: File) -> Done:
        # Until the whole archive has been read, its members wait where they do not outlive the job.
        members, name = {}, os.path.basename(file["path"])
        for label, chunks in members_of(Source.of_file(file["path"], name)):
            if label in members:
                raise InputError(f"{name} has two members named {label!r}. Make the archive again.")
            members[label] = str(next(numbers))
            path = os.path.join(scratch, members[label])
            if chunks is None:
                copy_file(file["path"], path)
            else:
                write_stream(path, chunks)
        if not members:
            raise InputError(f"{name} holds no files.")
        for number in members.values():
            os.rename(os.path.join(scratch, number), job.filename(number))
        return Done(facts={"members": list(members.items())})

    for_each(job, options.files, keep)
