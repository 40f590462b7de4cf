"""The project as it is at this request, and what may safely be kept from earlier ones."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Generic, TypeVar

from flask import current_app, g

from accel.base.project import load_project
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Manifest, load_manifest, manifest_path
from accel.identity.files import signature_of
from accel.store.record import RECORD_NAME, Record
from accel.store.store import Store
from accel.urd.database import Database, Transaction

Value = TypeVar("Value")


class Memory(Generic[Value]):
    """The most recently used values. A key must hold everything that its value depends on."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        value = compute()
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value


_records: Memory[Record] = Memory(20_000)
_manifests: Memory[Manifest] = Memory(10_000)


class _RequestStore(Store):
    """Parses a record again only if its file is another one, or has changed."""

    def record(self, job: str) -> Record:
        if job not in self._records:
            path, read = f"{self.job_path(job)}/{RECORD_NAME}", super().record
            self.remember(_records.get((path, signature_of(path)), lambda: read(job)))
        return super().record(job)


class KeptDataset(Dataset):
    """The same for manifests. The versions of a table, and the links of a chain, share nearly all of theirs."""

    @cached_property
    def manifest(self) -> Manifest:
        path = manifest_path(self.store.job_path(self.job_id), self._name)
        return _manifests.get((path, signature_of(path)), lambda: load_manifest(self.store, self.job_id, self._name))

    def _used(self, dataset: str) -> Dataset:
        return KeptDataset(dataset, store=self.store)


def current_store() -> Store:
    """New for each request, with accel.toml as it is now. It may be handed to a background task."""
    if "store" not in g:
        g.store = _RequestStore(load_project(current_app.config["PROJECT_ROOT"]))
    store: Store = g.store
    return store


def database() -> Database:
    return Database.open(current_store().project)


def reading() -> AbstractContextManager[Transaction]:
    return database().reading()


def identity_of(record: Record) -> Hashable:
    """A key for what follows from one job and those before it. An id alone returns once a workdir is removed."""
    workdirs = current_store().project.workdirs.values()
    return record.id, record.ended, *((path, os.path.isdir(path)) for path in workdirs)
