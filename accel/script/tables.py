"""One build's view of the tables: what it has seen of each decides whether it may replace it."""

from collections.abc import Mapping
from typing import Any

from accel.base.errors import UrdConflictError
from accel.datasets.dataset import Dataset
from accel.store.store import Store
from accel.urd import tables
from accel.urd.database import Database
from accel.urd.tables import Change, Version


class SeenTables:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = Database.open(store.project.urd)
        with self._database.reading() as transaction:
            self._seen = tables.latest_numbers(transaction)

    def read(self, name: str) -> Dataset | None:
        name = tables.check_name(name)
        version = self._newest(name)
        self._seen[name] = version.number if version else 0
        return Dataset(version.dataset, store=self._store) if version and version.dataset else None

    def publish(self, name: str, source: Any, notes: Mapping[str, str]) -> int:
        """Returns the number of the version that holds this content."""
        name, dataset = tables.check_name(name), Dataset(source, store=self._store)
        expected = self._seen.get(name, 0)
        while True:
            try:
                with self._database.writing() as transaction:
                    change = Change(table=name, dataset=dataset.full_id, expected=expected, notes=notes)
                    tables.apply(transaction, self._store, change)
                    number = tables.require(transaction, name).number
            except UrdConflictError:
                # Outside the transaction, since a chain can be long and other writers would wait.
                current = self._newest(name)
                if not (current and _contains(dataset, current)):
                    raise
                expected = current.number
            else:
                self._seen[name] = number
                return number

    def _newest(self, name: str) -> Version | None:
        with self._database.reading() as transaction:
            return tables.find(transaction, name)


def _contains(chain: Dataset, version: Version) -> bool:
    link: Dataset | None = chain
    while link and link.digest != version.digest:
        link = link.previous
    return link is not None
