"""Jobs that are reused for inputs with the same content under other ids.

Their records name the inputs that they once ran on. Those may differ from today's in anything but that content, so
within a build such a job leads to the inputs that it was given now, as it would after a clean build, and afterwards to
those that a script gave it last. A job that follows its inputs further up is reused only while they still lead to the
same jobs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from accel.daemon.session import Session
from accel.identity.values import Reference
from accel.store.record import Record
from accel.store.store import Store

# In a record's `looks`: it came upon this job by following its inputs.
UPSTREAM = "upstream"


def note_answer(record: Record, inputs: Sequence[Reference], store: Store, session: Session) -> Mapping[str, str]:
    """The new id of each input that has one. The first call decides, as it would in a clean build."""
    if record.id not in session.answered:
        session.answered.add(record.id)
        if moved := {old.id: new.id for old, new in zip(record.inputs, inputs, strict=True) if old.id != new.id}:
            session.stand_ins[record.id] = moved
        # Intake and loads keep their own account of their jobs' inputs.
        if record.inputs and session.script.rpartition(".")[0] in store.project.packages:
            store.keep_moves(record.id, moved)
    return session.stand_ins.get(record.id, {})


def with_upstream_looks(record: Record, store: Store, session: Session) -> Record:
    looks = [[job, facet] for job, facet in record.looks if facet != UPSTREAM]
    beyond = {job for job, _ in looks} - {reference.job for reference in record.inputs}
    upstream = beyond - _out_of_reach(beyond, record.inputs, store, session)
    return replace(record, looks=sorted([*looks, *([job, UPSTREAM] for job in upstream)]))


def upstream_jobs(record: Record) -> set[str]:
    return {job for job, facet in record.looks if facet == UPSTREAM}


def lost_upstream(record: Record, inputs: Sequence[Reference], store: Store, session: Session) -> set[str]:
    """The jobs that it looked at, and to which `inputs` do not lead."""
    return _out_of_reach(upstream_jobs(record), inputs, store, session)


def _out_of_reach(wanted: set[str], inputs: Sequence[Reference], store: Store, session: Session) -> set[str]:
    missing, visited = set(wanted), set()
    pending = [reference.job for reference in inputs]
    for job in pending:
        if not missing:
            break
        if job not in visited and store.has_job(job):
            visited.add(job)
            missing.discard(job)
            record, moved = store.record(job), session.stand_ins.get(job) or store.last_moves(job)
            pending += (moved.get(given.id, given.id).partition("/")[0] for given in record.inputs)
            pending += record.subjobs
    return missing
