"""Digests of users' files, cached by what `stat` says about them."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Protocol

from accel.base.errors import InputError
from accel.identity.hashing import Digest, hash_file, hash_record

ABSENT = "absent"
DIRECTORY = "directory"

# Jobs watch os.stat. Accel's own calls must not count as the method's.
_stat, _readlink = os.stat, os.readlink

# How long a file system may go on stamping changes with the same time.
_FINE_TICK_NS = 12_000_000
_COARSE_TICK_NS = 2_000_000_000


class Signature(NamedTuple):
    """Restoring a file's size and mtime leaves the signature changed, because ctime cannot be set."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    mode: int


def absolute_path(path: str) -> str:
    """Like os.path.abspath, which would take 'link/..' to the wrong place."""
    above, dots, below = path.rpartition("../")
    if dots and (not above or above.endswith("/")):
        real = os.path.realpath(above + dots)
        # Where it can, the path keeps the links that it goes through, which may come to lead elsewhere.
        if real != os.path.realpath(os.path.abspath(above + dots)):
            path = f"{real}/{below}"
    return os.path.abspath(path)


def signature_of(path: str) -> Signature | None:
    try:
        found = _stat(path)
    except InterruptedError:
        # In a job, a signal can cut short the wait for the listener.
        return signature_of(path)
    except (OSError, ValueError):
        return None
    return Signature(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_mode)


def settle(
    signature: Signature | None,
    *,
    now_ns: Callable[[], int] = time.time_ns,
    sleep: Callable[[float], None] = time.sleep,
) -> bool:
    """Wait until any further change must alter the signature. False if that cannot be promised.

    Two changes within one tick of the file system's clock get the same times. Git distrusts such entries
    and hashes them again; waiting out the tick before reading gives the same safety with one hash.
    """
    if signature is None:
        return True
    tick = _FINE_TICK_NS if signature.ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    remaining = signature.ctime_ns + tick - now_ns()
    if remaining > 2 * tick:
        return False
    if remaining > 0:
        sleep(remaining / 1e9)
    return True


def describe_entry(signature: Signature | None) -> str:
    """What `exists`, `isdir` and `getsize` can tell about a path."""
    if signature is None:
        return ABSENT
    if stat.S_ISREG(signature.mode):
        return f"file of {signature.size} bytes"
    return DIRECTORY if stat.S_ISDIR(signature.mode) else "special file"


def entry_state(path: str) -> str:
    """Where a link leads counts too: after resolving it, a method opens only the target."""
    description = describe_entry(signature_of(path))
    try:
        return f"{description}, linked to {_readlink(path)}"
    except (OSError, ValueError):
        return description


def links_along(paths: Iterable[str]) -> set[str]:
    """The symbolic links that these absolute paths go through, also by way of other links."""
    pending, seen, links = list(paths), set(), set()
    for path in pending:
        if path not in seen:
            seen.add(path)
            pending.append(folder := os.path.dirname(path))
            with suppress(OSError, ValueError):
                pending.append(absolute_path(os.path.join(folder, _readlink(path))))
                links.add(path)
    return links


def hash_listing(path: str, *, only_modules: bool = False) -> Digest:
    """The names and kinds in a directory. Python's caches come and go, so they are left out."""
    try:
        with os.scandir(path) as entries:
            found = {entry.name: entry.is_dir() for entry in entries if entry.name != "__pycache__"}
    except OSError:
        return ABSENT
    if only_modules:
        names = {name for name in found if name.endswith((".py", ".so")) and not is_method_or_script(name)}
        found = dict.fromkeys(names, False)
    return hash_record("listing", sorted(map(list, found.items())))


def is_method_or_script(path: str) -> bool:
    """A job that imports one has it in its key, and any other is not held to depend on it without a sign."""
    name = os.path.basename(path)
    return name == "build.py" or (name.startswith(("a_", "build_")) and name.endswith(".py"))


class DigestCache(Protocol):
    def cached_digest(self, path: str, signature: Signature) -> Digest | None: ...

    def cache_digest(self, path: str, signature: Signature, digest: Digest) -> None: ...


def digest_file(path: str, cache: DigestCache) -> tuple[Digest, Signature | None]:
    """A file's content and the signature that it had. What is not a plain file is described instead."""
    signature = signature_of(path)
    if signature is None or not stat.S_ISREG(signature.mode):
        return describe_entry(signature), signature
    if digest := cache.cached_digest(path, signature):
        return digest, signature
    trusted = settle(signature)
    try:
        digest = hash_file(path)
    except OSError as error:
        return f"unreadable: {error.strerror}", signature
    if signature_of(path) != signature:
        raise InputError(changed_while_read(path))
    if trusted:
        cache.cache_digest(path, signature, digest)
    return digest, signature


def changed_while_read(path: str) -> str:
    return f"{path} changed while it was being read. Run again when it is complete."
