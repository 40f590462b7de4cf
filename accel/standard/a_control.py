"""Check rows against rules. Offenders are kept or excluded, and the dataset `bad` lists each broken rule."""

from typing import Any

from accel.dotdict import DotDict
from accel.methods.option_types import RequiredOption
from accel.ops.chains import new_links
from accel.ops.controlling import control_links
from accel.ops.links import Links
from accel.ops.rewriting import add_partitioned_like
from accel.ops.row_blocks import Workbench
from accel.ops.rules import read_rules
from accel.runtime.running_job import RunningJob

options: Any = {
    "rules": RequiredOption(list),  # Such as {'name': 'positive', 'check': 'amount > 0', 'action': 'exclude'}.
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> DotDict:
    previous = datasets.previous
    links = Links.of(new_links(datasets.source, previous), datasets.source)
    rules = read_rules(options.rules, links.sources[0].types)
    with Workbench(job) as bench:
        outcome = control_links(bench, links, rules, previous)
    add_partitioned_like(job, outcome.kept, links.datasets, previous)
    earlier = [dataset for dataset in previous.job.datasets if dataset.name == "bad"] if previous else []
    job.add_dataset(outcome.bad, "bad", previous=earlier[0] if earlier else None)
    for name, count in outcome.broken.items():
        if count:
            print(f"Rule {name!r} is broken by {count:,} of {outcome.rows:,} rows. See {job}/bad.")
    return DotDict(rows=outcome.rows, excluded=outcome.rows - outcome.kept.rows, broken=dict(outcome.broken))
