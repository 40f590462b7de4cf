"""The specs that go through urd: ':list/timestamp:item' and '@table@version'."""

import re

from accel.base.errors import NoSuchDatasetError, NoSuchJobError
from accel.base.names import suggestion
from accel.jobs.job import Job
from accel.jobs.job_list import JobList
from accel.store.store import Store
from accel.urd import lists, tables
from accel.urd.database import Database, Transaction
from accel.urd.lists import Entry


def table_dataset(store: Store, spec: str) -> str:
    """The id of the dataset behind 'name' or 'name@version', followed by the spec's motions."""
    found = re.fullmatch(r"([^@~^]+)(?:@(\d+))?((?:[~^]\d*)*)", spec)
    if not found:
        raise NoSuchDatasetError(f"'@{spec}' is not a table. Write @NAME, or @NAME@VERSION for an earlier version.")
    with Database.open(store.project.urd).reading() as transaction:
        version = tables.require(transaction, found[1], int(found[2]) if found[2] else None)
    if not version.dataset:
        raise NoSuchDatasetError(
            f"Table {version.table} was dropped in version {version.number}. See 'ax table log {version.table}'."
        )
    return version.dataset + found[3]


def split_path(transaction: Transaction, spec: str) -> tuple[str, str]:
    """The list, and the rest, in 'name', 'name/' or 'name/REST'. A list's name may itself hold slashes."""
    pieces = spec.split("/")
    for count in range(len(pieces), 0, -1):
        if lists.find(transaction, path := "/".join(pieces[:count]), "first"):
            return path, spec[len(path) :]
    hint = suggestion(spec.rpartition("/")[0] or spec, lists.names(transaction))
    raise NoSuchJobError(f"{spec!r} names no urd list that has entries.{hint}")


def find_entry(transaction: Transaction, spec: str) -> Entry:
    """`spec` is 'name' or 'name/TIMESTAMP', and then '^' for each step to an earlier entry or '~' to a later."""
    start, motions = re.split(r"(?=[~^]|\Z)", spec, maxsplit=1)
    if not re.fullmatch(r"([~^]\d*)*", motions):
        raise NoSuchJobError(f"{spec!r} is not an urd entry: only '^', '~' and counts can follow {start!r}.")
    path, rest = split_path(transaction, start)
    entry = lists.find(transaction, path, rest[1:] or "latest")
    if not entry:
        raise NoSuchJobError(f"The urd list {path} has no entry {rest[1:]}. See 'ax urd {path}/'.")
    for sign, count in re.findall(r"([~^])(\d*)", motions):
        for _ in range(int(count or 1)):
            other = lists.neighbour(transaction, entry, later=sign == "~")
            if not other:
                raise NoSuchJobError(f"There is no urd entry {'after' if sign == '~' else 'before'} {entry.label}.")
            entry = other
    return entry


def entry_jobs(store: Store, spec: str) -> JobList:
    with Database.open(store.project.urd).reading() as transaction:
        return joblist_of(store, find_entry(transaction, spec).joblist)


def joblist_of(store: Store, pairs: list[list[str]]) -> JobList:
    return JobList(Job(job, name, store=store) for name, job in pairs)


def pick(joblist: JobList, item: str, entry: str) -> str:
    """`item` is a name, an index, or empty for the last job."""
    job = joblist.get(item) or (joblist.get(int(item or -1)) if re.fullmatch(r"(-?\d{1,9})?", item) else None)
    if not job:
        names = ", ".join(f"{index} {other.method}" for index, other in enumerate(joblist[:20]))
        raise NoSuchJobError(f"The urd entry {entry} has no job {item!r}. It has: {names}.")
    return str(job)
