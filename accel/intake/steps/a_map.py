"""Intake: turn each file's rows into rows of a model's tables."""

from typing import Any

from accel.intake.steps.mapping import TableMap, map_each
from accel.runtime.running_job import RunningJob

options: Any = {
    "files": list,  # Each has `name`, `digest`, the dataset `source`, and the columns that rules have `emptied`.
    "rules": None,  # `tables`, and for nested files restructure's columns as `computed`.
}


def synthesis(job: RunningJob) -> None:
    tables = [TableMap(**table | {"types": dict(table["types"])}) for table in options.rules["tables"]]
    computed = options.rules["computed"]
    map_each(job, options.files, tables, None if computed is None else dict(computed))
