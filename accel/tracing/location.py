"""Noticing a result that holds the project's own path, and so would be wrong in a copy of the project."""

import os
from collections.abc import Iterator

from accel.base.project import Project
from accel.store.record import RESERVED_PREFIX

_CHUNK_BYTES = 1 << 20
_LONGEST_PATH = 4096


def spelled_settings(folder: str, project: Project) -> set[str]:
    """The settings whose paths occur in the files of a job's folder."""
    paths = {name: os.fsencode(getattr(project, name)) for name in ("root", "input")}
    return {name for content in _contents(folder) for name, path in paths.items() if path in content}


def _contents(folder: str) -> Iterator[bytes]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield os.fsencode(os.readlink(entry.path))
            elif entry.is_dir():
                yield from _contents(entry.path)
            elif entry.is_file() and not entry.name.startswith(RESERVED_PREFIX):
                with open(entry.path, "rb", buffering=0) as file:
                    size = os.fstat(file.fileno()).st_size
                    for start in range(0, size, _CHUNK_BYTES):
                        yield os.pread(file.fileno(), min(_CHUNK_BYTES + _LONGEST_PATH, size - start), start)
