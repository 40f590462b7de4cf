"""`ax gc`: finding and removing the jobs and objects that nothing reaches."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from accel.base.channel import Message
from accel.base.errors import AccelError, StoreError
from accel.cache.reach import reached_by
from accel.daemon.scheduler import Scheduler
from accel.store import durable, soundness, staging
from accel.store.record import Record
from accel.store.store import JOB_ID, Store, split_id, stored_objects
from accel.urd import index
from accel.urd.roots import kept_jobs


def collect(scheduler: Scheduler, *, delete: bool) -> Message:
    """Builds may run meanwhile: they wait at their next step, and what they hold is kept."""
    store = scheduler.store
    workdirs = _own_workdirs(store)
    with scheduler.collecting:
        # Before urd's roots: a session that ends now has moved its jobs from the one to the other.
        held = scheduler.held()
        jobs = [job for job in store.all_jobs() if store.has_job(job)]
        # One transaction, so that no list or table can take up a job between the marking and the removal.
        with scheduler.database.writing() as transaction:
            roots = kept_jobs(transaction)
            if jobs and not roots and not any(transaction.scan("scripts")):
                raise StoreError("Urd knows of no build yet, so every job would go. Run your scripts first.")
            foreign = (job for job in jobs if split_id(job)[0] not in workdirs)
            kept, objects = _mark(store, {*roots, *held, *foreign, *_linked_results(store)})
            garbage = sorted(_readable(store, (job for job in jobs if job not in kept)), key=lambda job: -job.ended)
            for record in garbage if delete else ():
                index.remove_job(transaction, record)
        paths = list(_unreached_objects(workdirs.values(), objects | held))
        report = {
            "jobs": [[record.id, record.method, _size(store.job_path(record.id))] for record in reversed(garbage)],
            "objects": len(paths),
            "object_bytes": sum(map(os.path.getsize, paths)),
        }
        if delete:
            _remove(scheduler, garbage, paths)
    for workdir in workdirs.values() if delete else ():
        staging.remove_withdrawn(workdir)
    return report


def _own_workdirs(store: Store) -> dict[str, str]:
    """Any other may be another project's, whose roots we cannot see."""
    project = store.project
    return {
        name: path
        for name, path in project.workdirs.items()
        if name == project.target_workdir or path.startswith(f"{project.root}/")
    }


def _linked_results(store: Store) -> Iterator[str]:
    for folder, folders, files in os.walk(store.project.results):
        for link in filter(os.path.islink, (os.path.join(folder, name) for name in (*folders, *files))):
            yield from filter(JOB_ID.fullmatch, os.path.realpath(link).split("/"))


def _mark(store: Store, roots: set[str]) -> tuple[set[str], set[str]]:
    kept: set[str] = set()
    objects: set[str] = set()
    pending = [job for job in roots if JOB_ID.fullmatch(job)]
    while pending:
        job = pending.pop()
        if job not in kept and store.has_job(job):
            kept.add(job)
            try:
                jobs, digests = reached_by(store, store.record(job))
            except (AccelError, OSError) as error:
                if not store.is_reusable(job):
                    continue
                raise StoreError(f"Nothing was removed, because {job} is damaged: {error} See 'ax verify'.") from None
            pending.extend(jobs)
            objects |= digests
    return kept, objects


def _readable(store: Store, jobs: Iterable[str]) -> Iterator[Record]:
    """A job whose record is damaged is left for its owner to look at."""
    for job in jobs:
        with suppress(StoreError):
            yield store.record(job)


def _unreached_objects(workdirs: Iterable[str], reached: set[str]) -> Iterator[str]:
    for workdir in workdirs:
        yield from (path for path in stored_objects(workdir) if soundness.digest_in(path) not in reached)


def _remove(scheduler: Scheduler, garbage: list[Record], objects: list[str]) -> None:
    """Newest job first and objects last, so that whatever a crash leaves is still whole."""
    store = scheduler.store
    workdirs = {name: scheduler.publisher.open_workdir(name) for name in {split_id(job.id)[0] for job in garbage}}
    for record in garbage:
        staging.withdraw(workdirs[split_id(record.id)[0]], record.id)
        store.forget(record.id)
    for workdir in workdirs.values():
        durable.sync(workdir)
    for path in objects:
        soundness.forget(path)
        os.unlink(path)


def _size(folder: str) -> int:
    return sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)
