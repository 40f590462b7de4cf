"""A step of `ax module`: give staged rows a table's types, and list all that does not fit."""

from typing import Any

from accel.loads.steps.checking import Check
from accel.ops.importing import Shaping
from accel.runtime.running_job import RunningJob

options: Any = {
    "table": {},  # {column: type}.
    "earlier": {},  # {column: 'type:pattern'}, as the table's rows were read.
    "types": {},
    "rename": {},
    "discard": [str],
    "keys": [str],
    "infer_types": False,
    "add_columns": False,
}
datasets: Any = ("staged", "errors")


def synthesis(job: RunningJob) -> None:
    check = Check(job, datasets.staged, options.table)
    check.errors.add_stored(datasets.errors.manifest.columns, {name: name for name in datasets.errors.columns})
    columns = check.named(
        Shaping(rename=options.rename or {}, discard=options.discard or ()), add_columns=options.add_columns
    )
    specs = check.specs(columns, options.types or {}, infer=options.infer_types)
    typed = check.typed(columns, specs, options.earlier)
    if typed and columns and options["keys"]:
        check.check_keys(typed, options["keys"])
    if not (errors := check.errors.finish()):
        assert typed
        job.add_dataset(typed)
    job.json_save({"errors": errors})
