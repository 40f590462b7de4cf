"""Make a dataset from a SELECT over whole chains, with the same rows in the same order on every run."""

from typing import Any

from accel.datasets.repeating import check_result
from accel.datasets.rows import StoredRows
from accel.methods.option_types import OptionString
from accel.runtime.running_job import RunningJob
from accel.sql.connection import MEMORY_MB
from accel.sql.incremental import answer
from accel.sql.queries import given_dataset

options: Any = {
    "query": OptionString,
    "inputs": {},  # The tables of the query: {name: job or dataset}.
    "memory_mb": MEMORY_MB,  # Beyond this, joins, groups and sorts use the disk.
}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> None:
    inputs = {name: given_dataset(f"inputs[{name!r}]", value) for name, value in options.inputs.items()}
    columns, way = answer(job, options.query, inputs, options.memory_mb)
    manifest = StoredRows.over(job.store, columns).manifest(details={"query ran": way})
    check_result(job.add_dataset(manifest, previous=datasets.previous), of_whole_chains=True)
