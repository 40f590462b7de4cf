"""Make a dataset from a SELECT over whole chains, with the same rows in the same order on every run."""

from typing import Any

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import pack_columns, unpack_columns
from accel.datasets.repeating import check_result
from accel.datasets.rows import StoredRows
from accel.methods.option_types import OptionString
from accel.runtime.running_job import RunningJob
from accel.sql.connection import MEMORY_MB, Connection
from accel.sql.queries import among, given_dataset, prepare_query

options: Any = {
    "query": OptionString,
    "inputs": {},  # The tables of the query: {name: job or dataset}.
    "memory_mb": MEMORY_MB,  # Beyond this, joins, groups and sorts use the disk.
}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> None:
    inputs = {name: given_dataset(f"inputs[{name!r}]", value) for name, value in options.inputs.items()}
    content = [options.query, {name: dataset.digest for name, dataset in inputs.items()}, options.memory_mb]
    columns = unpack_columns(job.memoise("query", content, lambda: _run(job, inputs)))
    result = job.add_dataset(StoredRows.over(job.store, columns).manifest(), previous=datasets.previous)
    check_result(result, of_whole_chains=True)


def _run(job: RunningJob, inputs: dict[str, Dataset]) -> dict[str, Any]:
    # One thread, because with more the order of groups and the sums of floats differ from run to run.
    with Connection(
        spill=job.scratch_folder(), threads=1, memory_mb=options.memory_mb, takes_setting=True
    ) as connection:
        query = prepare_query(connection, options.query, among(inputs), repeatable=True)
        return pack_columns(query.stored(job.write_part))
