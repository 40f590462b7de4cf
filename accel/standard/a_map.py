"""Add or replace columns by SQL expressions, and keep the rows that meet a condition."""

from collections import OrderedDict
from typing import Any

from accel.base.errors import UserError
from accel.ops.chains import depend_on_lines, new_rows
from accel.ops.mapping import map_rows
from accel.ops.rewriting import add_partitioned_like
from accel.ops.workbench import Workbench
from accel.runtime.running_job import RunningJob

options: Any = {
    "columns": OrderedDict(),  # {name: expression}. Each sees the columns before it.
    "where": str,  # The rows to keep.
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    rows = new_rows(datasets.source, datasets.previous, or_empty_source=True)
    if not (options.columns or options.where):
        raise UserError("There is nothing to do. Pass columns={NAME: EXPRESSION}, where=CONDITION, or both.")
    if rows.origin.lines:
        depend_on_lines(rows)
    with Workbench(job) as bench:
        mapped = map_rows(bench, rows, options.columns or {}, options.where)
    add_partitioned_like(job, mapped, rows, datasets.previous, changed=options.columns or {})
