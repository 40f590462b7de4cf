"""Giving out job numbers, and turning a finished attempt into a job. Only the daemon does either."""

import os
import threading

from accel.identity.code import Code
from accel.identity.hashing import Digest, hash_bytes
from accel.store import staging
from accel.store.record import Record
from accel.store.staging import Attempt
from accel.store.store import SOURCE_SUFFIX, Store
from accel.urd import index
from accel.urd.database import Database


class Publisher:
    def __init__(self, store: Store, database: Database) -> None:
        self._store = store
        self._database = database
        self._lock = threading.RLock()
        self._claimed: set[str] = set()
        self._withheld: set[str] = set()
        self._workdir_locks: dict[str, int] = {}

    def begin(self, workdir: str) -> Attempt:
        """A failed job's number is given out again, unless a later job has been published meanwhile."""
        with self._lock:
            path = self.open_workdir(workdir)
            with self._database.reading() as transaction:
                number = index.next_number(transaction, workdir)
            while (job := f"{workdir}-{number}") in self._claimed or not (attempt := staging.begin(path, job)):
                number += 1
            self._claimed.add(job)
            return attempt

    def open_workdir(self, workdir: str) -> str:
        path = self._store.workdir_path(workdir)
        with self._lock:
            lock = self._workdir_locks.get(workdir)
            # Someone may have removed the workdir since we opened it.
            if lock is not None and not (os.path.isdir(path) and os.path.samestat(os.fstat(lock), os.stat(path))):
                os.close(self._workdir_locks.pop(workdir))
            if workdir not in self._workdir_locks:
                self._workdir_locks[workdir] = staging.open_workdir(path)
        return path

    def keep_sources(self, attempt: Attempt, code: Code) -> dict[str, Digest]:
        """Store the code that the job runs, and return each module's object."""
        digests = {}
        for module, path in code.paths.items():
            if (source := code.sources.get(path)) is not None:
                digests[module] = hash_bytes(source)
                if not self._store.find_object(digests[module], SOURCE_SUFFIX):
                    staging.stage_object(self._store, attempt.objects, source, SOURCE_SUFFIX)
        return digests

    def publish(self, attempt: Attempt, record: Record) -> None:
        staging.publish(attempt, record)
        self._store.remember(record)
        with self._database.writing() as transaction:
            index.add_job(transaction, record)

    def end(self, attempt: Attempt) -> None:
        staging.clear(attempt)
        with self._lock:
            if attempt.job not in self._withheld:
                self._claimed.discard(attempt.job)

    def withhold(self, job: str) -> None:
        """This attempt's number will not be given out again."""
        self._withheld.add(job)
