"""The signs after a job's spec that lead to another job. They apply from left to right."""

import re

from accel.base.errors import NoSuchJobError
from accel.base.names import suggestion
from accel.identity.code import read_code
from accel.identity.values import Reference, leaves
from accel.store.store import Store, split_id
from accel.urd import index
from accel.urd.caches import Caches
from accel.urd.database import Database

_MOTION = re.compile(r"([~+^<>])(\d{0,9})|\.(?:(jobs|datasets)\.)?([^~+^<>.!]+)|!")
_GROUPS = ("jobs", "datasets")


def follow(store: Store, start: str, motions: str) -> str:
    """Returns a job's id or, if the last motion followed a dataset input, a dataset's."""
    here, only_current = start, False
    while motions:
        found = _MOTION.match(motions)
        if not found:
            raise NoSuchJobError(f"{motions!r} cannot follow a job. Use ~ + ^ < > with a count, ! or .INPUT.")
        motions = motions[found.end() :]
        sign, count, job = found[1], int(found[2] or 1), here.partition("/")[0]
        if found[4]:
            here = _input(store, job, found[4], (found[3],) if found[3] else _GROUPS)
        elif sign == "^":
            for _ in range(count):
                here = _input(store, here.partition("/")[0], "previous", _GROUPS)
        elif sign in ("<", ">"):
            workdir, number = split_id(job)
            if (number := number + (count if sign == ">" else -count)) < 0:
                raise NoSuchJobError(f"There is no job {count} before {job}.")
            here = f"{workdir}-{number}"
        elif sign:
            here = _sibling(store, job, count if sign == "+" else -count, only_current=only_current)
        else:
            here, only_current = _with_current_code(store, job), True
    return here


def _input(store: Store, job: str, name: str, groups: tuple[str, ...]) -> str:
    arguments = store.record(job).arguments
    given = {
        key: found
        for group in reversed(groups)
        for key, value in arguments[group].items()
        if (found := [leaf for leaf in leaves(value) if isinstance(leaf, Reference)])
    }
    if name not in given:
        raise NoSuchJobError(f"{job} was given no {name!r}.{suggestion(name, given)}")
    if len(given[name]) > 1:
        raise NoSuchJobError(f"The {name} of {job} is a list. Name one of: {', '.join(r.id for r in given[name])}.")
    return given[name][0].id


def _sibling(store: Store, job: str, step: int, *, only_current: bool) -> str:
    siblings = _jobs_of_method(store, job, only_current=only_current)
    if job not in siblings or not 0 <= (place := siblings.index(job) + step) < len(siblings):
        where = f"{abs(step)} {'after' if step > 0 else 'before'} {job}"
        raise NoSuchJobError(f"There is no job of {store.record(job).method} {where}.")
    return siblings[place]


def _with_current_code(store: Store, job: str) -> str:
    current = _jobs_of_method(store, job, only_current=True)
    if not current:
        raise NoSuchJobError(f"No job of {store.record(job).method} ran its current code. Build with 'ax run'.")
    return job if job in current else current[-1]


def _jobs_of_method(store: Store, job: str, *, only_current: bool) -> list[str]:
    """Oldest first."""
    record, database = store.record(job), Database.open(store.project.urd)
    jobs = [other for other in reversed(index.jobs_of_method(database, record.method)) if store.has_job(other)]
    if not only_current:
        return jobs
    code = read_code(record.module, store.project.root, Caches(database).syntax_of)
    return [other for other in jobs if store.record(other).code == code.digest]
