"""Intake: take each file through one stage. A file that fails is KO in the result, and the job succeeds."""

from collections.abc import Callable
from functools import cache
from typing import Any

from accel.datasets.dataset import Dataset
from accel.identity.hashing import hash_record
from accel.identity.values import encode, replace_ids
from accel.intake.steps import loading, mapping, recognising, row_stages
from accel.intake.steps.files import Work, attempt, save_outcomes
from accel.ops.workbench import Workbench
from accel.runtime.running_job import RunningJob

options: Any = {
    "stage": str,
    "rules": None,  # The stage's own, as accel.intake.running gives them.
    "files": list,  # Each has `name`, `digest`, and the registered `content` or the dataset `source`.
}

# Each takes the rules, and gives what is done to one file.
_STAGES: dict[str, Callable[[RunningJob, Workbench, Any], Work]] = {
    "recognise": recognising.recognise,
    "load": loading.load,
    "restructure": row_stages.restructure,
    "control": row_stages.control,
    "filter": row_stages.keep_where,
    "map": mapping.map_tables,
}


def synthesis(job: RunningJob) -> None:
    files = options.files
    encodings = job.setting("encodings") if "content" in files[0] else None
    rules = replace_ids(encode(options.rules), lambda it: Dataset(it.id, store=job.store).digest)
    shared = hash_record("rules", [rules, encodings])
    with Workbench(job) as bench:
        work = cache(lambda: _STAGES[options.stage](job, bench, options.rules))
        # Remembered file by file, so that other jobs can have it whatever files they are given.
        # Small files are mostly Python's work, so it is jobs and not threads that run side by side.
        outcomes = job.memoise_each(
            options.stage,
            [
                [shared, {**file, "content": None, "source": "source" in file and file["source"].digest}]
                for file in files
            ],
            lambda index: attempt(lambda file: work()(file), files[index]),
            threads=1,
        )
    save_outcomes(job, files, outcomes)
