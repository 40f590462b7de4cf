"""The LMDB environment that holds urd. docs/storage.md lists its tables."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import lmdb
import msgpack

from accel.base.errors import StoreError
from accel.base.project import Project
from accel.identity.hashing import hash_bytes
from accel.store import durable
from accel.store.record import check_format

URD_FORMAT = 1

TABLES = (
    *("meta", "jobs", "keys", "methods", "consumers", "memos", "latest", "scripts", "files", "syntax", "notes"),
    *("lists", "entries", "dependants", "ghosts", "tables", "versions", "builds", "sandboxes"),
    *("modules", "loads", "landings", "calls"),
)

# Address space, not disk: the file grows as it fills. A large map never has to be resized.
_MAP_SIZE = 1 << 36


def name_key(name: str) -> bytes:
    """A fixed-length key for a user's name, which may be longer than LMDB's 511 bytes."""
    return bytes.fromhex(hash_bytes(name.encode("utf-8", "surrogatepass")))[:20]


def number_key(number: int) -> bytes:
    return number.to_bytes(8, "big")


class Transaction:
    """Values are stored as msgpack."""

    def __init__(self, transaction: Any, tables: dict[str, Any]) -> None:
        self._transaction = transaction
        self._tables = tables

    def get(self, table: str, key: bytes, default: Any = None) -> Any:
        packed = self._transaction.get(key, db=self._tables[table]) if table in self._tables else None
        return default if packed is None else _unpack(packed)

    def put(self, table: str, key: bytes, value: Any) -> None:
        self._transaction.put(key, msgpack.packb(value, unicode_errors="surrogatepass"), db=self._tables[table])

    def delete(self, table: str, key: bytes) -> None:
        self._transaction.delete(key, db=self._tables[table])

    def scan(
        self, table: str, prefix: bytes = b"", *, reverse: bool = False, start: bytes = b""
    ) -> Iterator[tuple[bytes, Any]]:
        """The entries whose keys start with `prefix`, in key order.

        With `start`, only those from `prefix + start` on or, in reverse, those before it.
        """
        if table not in self._tables:
            return
        cursor = self._transaction.cursor(db=self._tables[table])
        if not reverse:
            found = cursor.set_range(prefix + start)
        else:
            end = prefix + start if start else prefix.ljust(511, b"\xff")
            found = cursor.prev() if cursor.set_range(end) else cursor.last()
        while found and cursor.key().startswith(prefix):
            yield cursor.key(), _unpack(cursor.value())
            found = cursor.prev() if reverse else cursor.next()


class Database:
    """Any process on the daemon's machine may read and write; LMDB lets one writer in at a time."""

    # LMDB must not be opened twice in one process.
    _opened: ClassVar[dict[str, "Database"]] = {}
    _opening = threading.Lock()

    @classmethod
    def open(cls, project: Project | str) -> "Database":
        path = project if isinstance(project, str) else project.urd
        with cls._opening:
            database = cls._opened.get(path)
            if database is None or database.was_replaced():
                if database is not None:
                    database._environment.close()
                database = cls._opened[path] = cls(path)
            return database

    @classmethod
    @contextmanager
    def diverted(cls, project: Project | str) -> Iterator[None]:
        """Meanwhile this process gets a copy of the database in its place, which is thrown away afterwards."""
        import tempfile

        real = cls.open(project)
        path = real.path
        with tempfile.TemporaryDirectory() as folder:
            with real._translating_errors():
                real._environment.copy(folder, compact=True)
            copy = cls._opened[path] = cls(folder)
            try:
                yield
            finally:
                cls._opened[path] = real
                copy._environment.close()

    def __init__(self, path: str) -> None:
        self.path = path
        self.writable = os.access(f"{path}/data.mdb", os.W_OK) or not os.path.exists(f"{path}/data.mdb")
        # A reader normally signs in to the lock file, which a read-only copy does not allow.
        access = {"readonly": not self.writable, "lock": self.writable or os.access(f"{path}/lock.mdb", os.W_OK)}
        with self._translating_errors():
            durable.make_folder(path)
            self._environment = lmdb.open(
                path, map_size=_MAP_SIZE, max_dbs=64, max_readers=1024, lib_version=0, **access
            )
            # A killed reader would otherwise keep old pages from being reused.
            self._environment.reader_check()
            self._inode = os.stat(f"{path}/data.mdb").st_ino
            self._tables = {"meta": self._environment.open_db(b"meta")}
            with self.writing() if self.writable else self.reading() as transaction:
                if (version := transaction.get("meta", b"format")) is None:
                    transaction.put("meta", b"format", version := URD_FORMAT)
            check_format(f"The urd database {path}", version, URD_FORMAT)
            for name in TABLES[1:]:
                # An earlier version may have had fewer tables. Where they cannot be made, they read as empty.
                with suppress(lmdb.NotFoundError):
                    self._tables[name] = self._environment.open_db(name.encode(), create=self.writable)

    def was_replaced(self) -> bool:
        """Whether the project has been moved or its workdirs removed since this was opened."""
        try:
            return os.stat(f"{self.path}/data.mdb").st_ino != self._inode
        except OSError:
            return True

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._translating_errors(), self._environment.begin() as transaction:
            yield Transaction(transaction, self._tables)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Commits durably on a clean exit, and not at all otherwise."""
        if not self.writable:
            raise StoreError(f"The urd database {self.path} is read-only. Work in a copy that you can write to.")
        with self._translating_errors(), self._environment.begin(write=True) as transaction:
            yield Transaction(transaction, self._tables)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            raise StoreError(f"The urd database {self.path} cannot be used: {error}") from None


def _unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, unicode_errors="surrogatepass")
