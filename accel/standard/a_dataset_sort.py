"""Sort a chain's new rows: within each slice if they are hash partitioned, and otherwise as a whole."""

from typing import Any

from accel.methods.option_types import OptionEnum, RequiredOption
from accel.ops.chains import new_rows
from accel.ops.ordering import sort_rows
from accel.runtime.running_job import RunningJob

options: Any = {
    "sort_columns": RequiredOption([str]),
    "sort_order": OptionEnum("ascending descending")["ascending"],
    "sort_across_slices": False,  # Sort partitioned rows as a whole too. They lose their hashlabel.
    "trigger_column": str,  # Slices begin only where this column's value changes.
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    manifest = sort_rows(
        job,
        new_rows(datasets.source, datasets.previous),
        options.sort_columns,
        descending=options.sort_order == "descending",
        across_slices=options.sort_across_slices,
        trigger=options.trigger_column,
    )
    job.add_dataset(manifest, previous=datasets.previous)
