"""Add or replace columns by SQL expressions, and keep the rows that meet a condition."""

from collections import OrderedDict
from typing import Any

from accel.base.errors import UserError
from accel.ops.chains import new_links
from accel.ops.links import Links
from accel.ops.mapping import map_links
from accel.ops.rewriting import add_partitioned_like
from accel.ops.row_blocks import Workbench
from accel.runtime.running_job import RunningJob

options: Any = {
    "columns": OrderedDict(),  # {name: expression}. Each sees the columns before it.
    "where": str,  # The rows to keep.
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    links = Links.of(new_links(datasets.source, datasets.previous), datasets.source)
    if not (options.columns or options.where):
        raise UserError("There is nothing to do. Pass columns={NAME: EXPRESSION}, where=CONDITION, or both.")
    with Workbench(job) as bench:
        manifest = map_links(bench, links, options.columns or {}, options.where)
    add_partitioned_like(job, manifest, links.datasets, datasets.previous, changed=options.columns or {})
