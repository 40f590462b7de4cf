"""What users type to name a job or a dataset."""

import os

from accel.datasets.dataset import Dataset
from accel.datasets.job import Job
from accel.error import NoSuchJobError
from accel.names import suggestion
from accel.store.store import JOB_ID, Store


def resolve_job(store: Store, spec: str) -> Job:
    """`spec` is 'dev-2', 'dev-LATEST', a job directory or a method's name."""
    job = _job_id(store, spec)
    store.record(job)
    return Job(job, store=store)


def resolve_dataset(store: Store, spec: str) -> Dataset:
    """A job's spec, with '/NAME' after it for any dataset but the default one."""
    head, slash, name = (spec, "", "") if _job_directory(store, spec) else spec.partition("/")
    return resolve_job(store, head).dataset(name) if slash else resolve_job(store, head).dataset()


def _job_id(store: Store, spec: str) -> str:
    if job := _job_directory(store, spec):
        return job
    workdir, _, suffix = spec.rpartition("-")
    if suffix == "LATEST":
        if numbers := store.job_numbers(workdir):
            return f"{workdir}-{numbers[-1]}"
        raise NoSuchJobError(f"Workdir {workdir} has no jobs yet. Build with 'ax run'.")
    if JOB_ID.fullmatch(spec) and workdir in store.project.workdirs:
        return spec
    from accel.urd.database import Database
    from accel.urd.index import latest_jobs

    latest = latest_jobs(Database.open(store.project.urd))
    if spec in latest:
        return latest[spec]
    known = [*latest, *(f"{name}-{number}" for name in store.project.workdirs for number in store.job_numbers(name))]
    raise NoSuchJobError(f"{spec!r} is neither a job nor a method that has been built.{suggestion(spec, known)}")


def _job_directory(store: Store, spec: str) -> str | None:
    job = os.path.basename(os.path.normpath(spec))
    is_path = "/" in spec and store.has_job(job) and os.path.realpath(spec) == os.path.realpath(store.job_path(job))
    return job if is_path else None
