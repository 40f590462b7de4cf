"""Noticing that a finished job's files have been changed. Modes would stop neither root nor their owner."""

import os
from collections.abc import Iterable, Iterator

from accel.base.errors import StoreError
from accel.identity.files import DigestCache, digest_file, signature_of
from accel.identity.hashing import Digest
from accel.store.record import RECORD_NAME, Record
from accel.store.staging import digest_entry
from accel.store.store import Store

# Up to here, hashing a file is quicker than waiting until its digest can be cached.
_SMALL_BYTES = 1 << 18


def changed_files(store: Store, record: Record, cache: DigestCache) -> Iterator[str]:
    """The paths of those that are gone or differ. Only a file that was touched after the job ended is read."""
    folder = store.job_path(record.id)
    if not record.files or not (written := signature_of(f"{folder}/{RECORD_NAME}")):
        return
    # The first is by the file system's own clock. The second still holds in a copy of the project.
    ended_ns = min(written.mtime_ns, int(record.ended * 1e9))
    for name, digest in record.files.items():
        if not _is_intact(path := f"{folder}/{name}", digest, ended_ns, cache):
            yield path


def require_intact(store: Store, jobs: Iterable[str], cache: DigestCache) -> None:
    """For the jobs that a new one has read. It would be kept as made from what they held at first."""
    for job in filter(store.has_job, jobs):
        for path in changed_files(store, store.record(job), cache):
            raise StoreError(
                f"{path} has been changed since {job} finished.",
                remedy="Restore it, or build that job again. To change a job's file, work on a copy.",
            )


def _is_intact(path: str, digest: Digest, ended_ns: int, cache: DigestCache) -> bool:
    try:
        found = os.lstat(path)
        if found.st_ctime_ns < ended_ns:
            return True
        return digest == (digest_entry(path) if found.st_size <= _SMALL_BYTES else digest_file(path, cache)[0])
    except OSError:
        return False
