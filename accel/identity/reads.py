"""Files and directories that a job turned out to read: recording them, and checking them before reuse."""

import os
import stat
from collections.abc import Iterable, Sequence
from typing import Any

from accel.error import InputError
from accel.identity.files import (
    DigestCache,
    Signature,
    changed_while_read,
    describe_entry,
    digest_file,
    hash_listing,
    signature_of,
)
from accel.project import Project

# What a job did with a path. FILE, LISTING and ENTRY are also the kinds of read in a job's record.
FILE = "file"
LISTING = "listing"
ENTRY = "entry"
NAMED = "named"
WROTE = "wrote"

# A state that nothing matches, for a read that cannot be pinned down.
UNSTEADY = "unsteady"


class Places:
    """Names for paths that still hold after the project is copied or moved: 'input:a.csv', 'project:b.txt'."""

    def __init__(self, project: Project) -> None:
        self._folders = {"input": project.input, "project": project.root}
        self._prefixes = [
            (label, os.path.join(form, ""))
            for label, folder in self._folders.items()
            for form in (folder, os.path.realpath(folder))
        ]

    def place(self, path: str) -> str:
        for label, prefix in self._prefixes:
            if (path + "/").startswith(prefix):
                return f"{label}:{path[len(prefix) :]}"
        return path

    def path(self, place: str) -> str:
        if place.startswith("/"):
            return place
        label, _, rest = place.partition(":")
        return os.path.normpath(os.path.join(self._folders[label], rest))

    def spelled_out_in(self, texts: Iterable[bytes]) -> bool:
        """Whether any text holds the project's absolute path, and so would not follow it to a new place."""
        folders = [os.fsencode(prefix.rstrip("/")) for _, prefix in self._prefixes]
        return any(folder in text for text in texts for folder in folders)


def current_state(kind: str, path: str, cache: DigestCache) -> str:
    if kind == FILE:
        return digest_file(path, cache)[0]
    return hash_listing(path) if kind == LISTING else describe_entry(signature_of(path))


def settle_reads(events: Iterable[Sequence[Any]], started_ns: int, cache: DigestCache) -> dict[tuple[str, str], str]:
    """The state of each (kind, path) that a finished job depends on.

    `events` are (what, path, what was there at that moment), in the order that they happened.
    """
    events = list(events)
    written = {path for what, path, _ in events if what == WROTE}
    written_so_far: set[str] = set()
    reads: dict[tuple[str, str], str] = {}
    for what, path, before in events:
        kind = FILE if what == NAMED else what
        if what == WROTE:
            written_so_far.add(path)
        elif (what == NAMED and path in written) or (what != FILE and (kind, path) in reads):
            continue
        elif kind == FILE:
            signature = None if before is None else Signature(*before)
            is_own = path in written_so_far or (path in written and (not signature or signature.ctime_ns > started_ns))
            reads[kind, path] = _file_state(path, signature, cache, strict=what == FILE, is_own=is_own)
        elif kind == LISTING and not _is_own(path, written):
            reads[kind, path] = before if before == hash_listing(path) else UNSTEADY
        elif kind == ENTRY and path not in written:
            reads[kind, path] = before
    # What the job made and removed again was its scratch space.
    return {
        (kind, path): state for (kind, path), state in reads.items() if signature_of(path) or not _is_own(path, written)
    }


def _is_own(path: str, written: set[str]) -> bool:
    return path in written or (path != "/" and _is_own(os.path.dirname(path), written) and not os.path.exists(path))


def _file_state(path: str, before: Signature | None, cache: DigestCache, *, strict: bool, is_own: bool) -> str:
    state, after = digest_file(path, cache)
    if after and not (stat.S_ISREG(after.mode) or stat.S_ISDIR(after.mode)):
        return UNSTEADY
    if is_own or before == after or (before and after and stat.S_ISDIR(before.mode)):
        return state
    if strict:
        raise InputError(changed_while_read(path))
    return UNSTEADY
