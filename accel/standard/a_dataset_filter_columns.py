"""Keep or discard columns of one dataset, without copying rows."""

from typing import Any

from accel.base.errors import DatasetUsageError
from accel.ops.chains import refuse_repeats, taken_alone

options: Any = {
    "keep_columns": [str],
    "discard_columns": [str],
}
datasets: Any = ("source", "previous")


def synthesis() -> None:
    source = taken_alone(datasets.source, datasets.previous)
    if bool(options.keep_columns) == bool(options.discard_columns):
        raise DatasetUsageError("Give either 'keep_columns' or 'discard_columns'.")
    named = {source.column(name).name for name in options.keep_columns or options.discard_columns}
    kept = [name for name in source.columns if (name in named) == bool(options.keep_columns)]
    if not kept:
        raise DatasetUsageError(f"That would discard every column of {source.full_id}. Keep at least one.")
    refuse_repeats(source, datasets.previous)
    source.link_to_here(column_filter=kept, override_previous=datasets.previous or None)
