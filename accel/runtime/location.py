"""Noticing a result that holds the project's own path, and so would be wrong in a copy of the project."""

import mmap
import os
from collections.abc import Iterator

from accel.project import Project
from accel.store.record import RESERVED_PREFIX


def spelled_settings(folder: str, project: Project) -> set[str]:
    """The settings whose paths occur in the files of a job's folder."""
    paths = {name: os.fsencode(getattr(project, name)) for name in ("root", "input")}
    return {name for content in _contents(folder) for name, path in paths.items() if content.find(path) >= 0}


def _contents(folder: str) -> Iterator[bytes | mmap.mmap]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield os.fsencode(os.readlink(entry.path))
            elif entry.is_dir():
                yield from _contents(entry.path)
            elif entry.is_file() and entry.stat().st_size and not entry.name.startswith(RESERVED_PREFIX):
                with open(entry.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    yield content
