"""Put the columns of datasets with the same rows side by side, without copying them. Later columns win."""

from typing import Any

from accel.base.errors import DatasetUsageError
from accel.ops.chains import taken_alone

options: Any = {
    "allow_unrelated": False,  # Merge datasets that have no common ancestor.
}
datasets: Any = (["source"], "previous")


def synthesis() -> None:
    if len(datasets.source) < 2:
        raise DatasetUsageError("Merging takes two datasets or more. Pass source=[A, B].")
    merged, *between, last = (taken_alone(source, datasets.previous) for source in datasets.source)
    for number, other in enumerate(between):
        merged = merged.merge(other, name=str(number), allow_unrelated=options.allow_unrelated)
    merged.merge(last, previous=datasets.previous, allow_unrelated=options.allow_unrelated)
