"""Rename or drop columns of one dataset, without copying rows."""

from typing import Any

from accel.ops.chains import refuse_repeats, taken_alone

options: Any = {
    "rename": {"old name": str},  # None as the new name drops the column.
}
datasets: Any = ("source", "previous")


def synthesis() -> None:
    source = taken_alone(datasets.source, datasets.previous)
    refuse_repeats(source, datasets.previous)
    source.link_to_here(rename=options.rename, override_previous=datasets.previous or source.previous)
