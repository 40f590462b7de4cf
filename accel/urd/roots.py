"""The jobs that urd keeps from garbage collection."""

from collections.abc import Iterable

from accel.base.errors import UrdError
from accel.urd.database import Transaction, name_key


def kept_jobs(transaction: Transaction) -> set[str]:
    """Every job that a list's entry, a table's version, a load or a script's latest run names, ghosts aside."""
    listed = {job for _, entry in transaction.scan("entries") for _, job in entry["joblist"]}
    datasets = (version["dataset"] for _, version in transaction.scan("versions"))
    published = {dataset.partition("/")[0] for dataset in datasets if dataset}
    staged = {job for _, load in transaction.scan("loads") for job in load["jobs"].values()}
    listed.update(job for _, sandbox in transaction.scan("sandboxes") for job in sandbox["jobs"])
    return listed.union(published, staged, *(jobs for _, (_, jobs) in transaction.scan("scripts")))


def is_indexed(transaction: Transaction, job: str) -> bool:
    return transaction.get("jobs", name_key(job)) is not None


def require_jobs(transaction: Transaction, jobs: Iterable[str], owner: str) -> None:
    """Call this in the transaction that names the jobs: `ax gc` takes jobs out of the index in one of its own."""
    for job in jobs:
        if not is_indexed(transaction, job):
            raise UrdError(f"{owner} cannot be stored, because its job {job} has been removed. Build again.")
