"""Seeing what users' own code looks at in its process: variables, packages, and the fields of a `stat` result.

Python raises no audit event for these. What libraries look at for their own purposes is left out.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from accel.base.callers import callers
from accel.identity.installation import is_users_file
from accel.identity.reads import CTIME, ENTRY, EVERY_VARIABLE, MTIME

# These only fetch what their caller asks for, as os.getenv and os.path.getmtime do.
_GO_BETWEENS = frozenset({"os", "collections", "genericpath", "posixpath", "pathlib"})
_STAT_FIELDS = {"st_size": ENTRY, "st_mtime": MTIME, "st_mtime_ns": MTIME, "st_ctime": CTIME, "st_ctime_ns": CTIME}


def watch_variables(on_read: Callable[[str], None]) -> None:
    environ: Any = type(os.environ)
    get, iterate = environ.__getitem__, environ.__iter__
    # A copy fetches each name that it has listed. Only a further fetch asks for that variable in particular.
    listed: set[str | bytes] = set()

    def watched_get(self: Any, name: str | bytes) -> Any:
        if isinstance(name, str | bytes) and _is_asked_by_user():
            if name not in listed:
                on_read(os.fsdecode(name))
            listed.discard(name)
        return get(self, name)

    def watched_iterate(self: Any) -> Any:
        if _is_asked_by_user():
            listed.update(iterate(self))
            on_read(EVERY_VARIABLE)
        return iterate(self)

    environ.__getitem__, environ.__iter__ = watched_get, watched_iterate


def watch_stat_fields(on_read: Callable[[int, str], None]) -> None:
    """`on_read` gets the inode and the kind of read."""

    def watched(field: Any, kind: str) -> property:
        def get(found: os.stat_result) -> Any:
            if _is_asked_by_user():
                on_read(found.st_ino, kind)
            return field.__get__(found)

        return property(get)

    for name, kind in _STAT_FIELDS.items():
        setattr(os.stat_result, name, watched(getattr(os.stat_result, name), kind))


def watch_imports(on_import: Callable[[str], None]) -> None:
    """Of top-level modules that are not loaded yet, whether or not they exist, and however indirectly users ask."""
    sys.meta_path.insert(0, _FirstFinder(on_import))


def loaded_modules() -> list[str]:
    return [name for name in sys.modules if "." not in name and name not in sys.stdlib_module_names]


class _FirstFinder:
    def __init__(self, on_import: Callable[[str], None]) -> None:
        self._on_import = on_import

    def find_spec(self, name: str, folders: object = None, target: object = None) -> None:
        is_candidate = folders is None and name not in sys.stdlib_module_names
        if is_candidate and is_called_by_user():
            self._on_import(name)


def is_called_by_user() -> bool:
    """However indirectly."""
    return any(is_users_file(caller.file) for caller in callers())


def _is_asked_by_user() -> bool:
    for caller in callers():
        if caller.module != __name__ and caller.package not in _GO_BETWEENS:
            return is_users_file(caller.file)
    return False
