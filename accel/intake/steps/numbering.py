"""Columns that number a file's rows."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import pyarrow as pa

from accel.base.parallel import ordered_map
from accel.datasets.manifest import Column
from accel.datasets.parts import Part, columns_over
from accel.runtime.running_job import RunningJob


def numbered(job: RunningJob, sizes: Sequence[int], constants: Mapping[str, str]) -> list[Column]:
    """The column `id`, which counts from 1, and then the constant ones, in parts of these sizes."""
    same = {name: pa.repeat(value, max(sizes, default=0)) for name, value in constants.items()}

    def write(span: tuple[int, int]) -> Part:
        start, size = span
        columns = {name: values[:size] for name, values in same.items()}
        return job.write_part(pa.table({"id": pa.arange(start, start + size), **columns}))

    spans = zip(accumulate(sizes, initial=1), sizes, strict=False)
    return columns_over(ordered_map(write, spans), {"id": "int64", **dict.fromkeys(constants, "unicode")})
