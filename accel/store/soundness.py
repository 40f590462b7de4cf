"""Checking a stored object against its name, and remembering the verdict so that most reads need not.

A verdict is a small file with the signature that the object had. It is only a cache: never synced, and where it
cannot be written the object is hashed again. Decay on the disk changes no signature, so verdicts also expire.
"""

import os
import time
from contextlib import suppress

from accel.identity.files import Signature, signature_of
from accel.identity.hashing import Digest, hash_file
from accel.store.record import damaged

VERDICTS = ".checked"

_TRUSTED_SECONDS = 24 * 60 * 60
# Two changes within one tick of the file system's clock leave the same signature.
_COARSEST_TICK_SECONDS = 2


def digest_in(path: str) -> Digest:
    return os.path.basename(path).partition(".")[0]


def require_sound(path: str) -> None:
    if not _is_vouched_for(path) and not examine(path):
        raise damaged(f"The part {path}")


def _is_vouched_for(path: str) -> bool:
    try:
        with open(_verdict_path(path), "rb", buffering=0) as file:
            age = time.time() - os.fstat(file.fileno()).st_mtime
            return abs(age) < _TRUSTED_SECONDS and file.read(256) == _spelled(signature_of(path))
    except OSError:
        return False


def examine(path: str) -> bool:
    """Hash the object, whatever is known of it, and remember the verdict."""
    began, signature = time.time(), signature_of(path)
    if hash_file(path) != digest_in(path):
        forget(path)
        return False
    if signature and began - signature.ctime_ns / 1e9 > _COARSEST_TICK_SECONDS:
        vouch_for(path, signature)
    return True


def vouch_for(path: str, signature: Signature | None) -> None:
    verdict = _verdict_path(path)
    with suppress(OSError):
        os.makedirs(os.path.dirname(verdict), exist_ok=True)
        with open(verdict, "wb", buffering=0) as file:
            file.write(_spelled(signature))


def forget(path: str) -> None:
    with suppress(OSError):
        os.unlink(_verdict_path(path))


def _verdict_path(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{VERDICTS}/{digest_in(name)}"


def _spelled(signature: Signature | None) -> bytes:
    return ascii(signature).encode()
