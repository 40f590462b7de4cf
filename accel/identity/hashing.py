"""Every digest in Accel is made here."""

import json
import os
from functools import lru_cache
from typing import Any

from blake3 import blake3

from accel.parallel import core_count

# Raising this makes every job run again.
KEY_FORMAT = 1

Digest = str

_READ_SIZE = 1 << 18
_THREADED_READ_SIZE = 1 << 23
_LARGE_FILE = 1 << 26


def hash_bytes(data: bytes | memoryview) -> Digest:
    return blake3(data).hexdigest()


def hash_file(path: str) -> Digest:
    # Plain reads: a mapped file that someone truncates would kill the process.
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        # An explicit count, since a forked child hangs on the pool that AUTO shares.
        threads, step = (core_count(), _THREADED_READ_SIZE) if size > _LARGE_FILE else (1, _READ_SIZE)
        hasher = blake3(max_threads=threads)
        buffer = memoryview(bytearray(min(step, size + 4096)))
        while count := file.readinto(buffer):
            hasher.update(buffer[:count])
    return hasher.hexdigest()


def hash_record(kind: str, record: Any) -> Digest:
    """The digest of JSON-like data. `kind` keeps records of different sorts from colliding."""
    return hash_bytes(json.dumps([KEY_FORMAT, kind, record], sort_keys=True, separators=(",", ":")).encode())


@lru_cache(maxsize=1024)
def hash_secret(secret: bytes, *, salt: bytes) -> Digest:
    """Slow on purpose, so that a stored digest does not give a password away."""
    import hashlib

    return hashlib.scrypt(secret, salt=salt, n=1 << 14, r=8, p=1, dklen=32).hex()
