"""What a job needs in order to stay whole."""

import re

from accel.datasets.manifest import load_manifest, split_dataset_id
from accel.identity.hashing import Digest
from accel.store.record import MEMOS_NAME, Record
from accel.store.store import Store

_DIGEST = re.compile(r'"([0-9a-f]{64})"')


def reached_by(store: Store, record: Record) -> tuple[set[str], set[Digest]]:
    """The jobs and the objects that it refers to directly."""
    jobs = {reference.job for reference in record.inputs}.union(record.subjobs, (job for job, _ in record.looks))
    jobs.update(split_dataset_id(moved)[0] for moved in store.last_moves(record.id).values())
    objects = set(record.sources.values())
    for name in record.datasets:
        manifest = load_manifest(store, record.id, name)
        jobs.update(split_dataset_id(other)[0] for other in (manifest.previous, *manifest.parents) if other)
        objects |= manifest.parts
    if record.memos:
        with open(f"{store.job_path(record.id)}/{MEMOS_NAME}") as file:
            objects.update(_DIGEST.findall(file.read()))
    return jobs - {record.id}, objects
