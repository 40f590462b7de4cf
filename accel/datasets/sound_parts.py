"""The paths of parts, given out only once the fields that will be read have been found undamaged."""

import os
from collections.abc import Collection

from accel.datasets.parts import layout_of
from accel.identity.hashing import Digest
from accel.store.soundness import Layout, checked_layout, is_sound
from accel.store.store import PART_SUFFIX, Store

# Hashing this much takes no longer than reading a verdict.
_SMALL_BYTES = 128 << 10


def sound_path(store: Store, part: Digest, fields: Collection[str]) -> str:
    path = store.object_path(part, PART_SUFFIX)
    if not (_is_staged(store, path) or (os.path.getsize(path) <= _SMALL_BYTES and is_sound(path))):
        checked_layout(path, fields, layout_of)
    return path


def sound_path_and_layout(store: Store, part: Digest, fields: Collection[str]) -> tuple[str, Layout]:
    path = store.object_path(part, PART_SUFFIX)
    if not _is_staged(store, path):
        return path, checked_layout(path, fields, layout_of)
    with open(path, "rb") as file:
        return path, layout_of(file.read())


def _is_staged(store: Store, path: str) -> bool:
    """The running job's own parts have only just been written."""
    return os.path.dirname(path) == store.staged_objects
