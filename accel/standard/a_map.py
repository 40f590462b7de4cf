"""Add or replace columns by SQL expressions, and keep the rows that meet a condition."""

from collections import OrderedDict
from typing import Any

from accel.error import UserError
from accel.formats.sql.links import Links
from accel.formats.sql.mapping import map_links
from accel.formats.sql.pieces import Workbench
from accel.runtime.running_job import RunningJob
from accel.standard.chains import new_links
from accel.standard.rewriting import add_partitioned_like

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
