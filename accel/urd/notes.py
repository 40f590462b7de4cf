"""What was last learnt from outside sources and slow checks. Losing it costs time and changes no result."""

from typing import Any

from accel.identity.hashing import Digest
from accel.urd.database import Database


def read_note(database: Database, key: Digest) -> Any:
    """Under a job key: the job that its latest asking gave. Under other keys: what a method has kept."""
    with database.reading() as transaction:
        return transaction.get("notes", bytes.fromhex(key))


def write_note(database: Database, key: Digest, value: Any) -> None:
    if read_note(database, key) != value:
        with database.writing() as transaction:
            transaction.put("notes", bytes.fromhex(key), value)
