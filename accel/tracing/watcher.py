"""Seeing what a method reads outside its own directory, and what it looks at in other jobs.

Events go to an append-only file, so those of forked processes (slices, multiprocessing) arrive too.
"""

import fcntl
import json
import os
import re
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial, wraps
from itertools import islice
from typing import Any

from accel.base.callers import callers
from accel.base.errors import UserError
from accel.base.project import LOCAL, Project
from accel.identity.files import absolute_path, settle, signature_of
from accel.identity.hashing import hash_file
from accel.identity.installation import is_accel_file, is_installed_file
from accel.identity.reads import ENTRY, FILE, LISTING, MADE_FOLDER, NAMED, WROTE, outward_state
from accel.store.record import RECORD_NAME
from accel.store.store import JOB_ID, OBJECTS, STAGING_PREFIX, Observer
from accel.tracing import glances
from accel.tracing.location import spelled_settings

LOOKED = "looked"
SETTING = "setting"

# What lies in a workdir never changes.
_STORED = re.compile(f"({JOB_ID.pattern}|{OBJECTS}|{re.escape(STAGING_PREFIX)}[^/]+)(/|$)")
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_SYSTEM = ("/proc/", "/sys/", "/dev/fd/", "/dev/std", "/dev/null", "/dev/tty", "/dev/urandom", "/dev/shm/sem.")
# For each audit event that changes a path, which of its arguments are paths.
_CHANGES = {"os.remove": (0,), "os.rmdir": (0,), "os.rename": (0, 1), "os.symlink": (1,), "os.link": (1,)}
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect", *_CHANGES})
# They list folders to find modules, which is no reading of data.
_IMPORTERS = (
    "importlib",
    "importlib_metadata",
    "importlib_resources",
    "_frozen_importlib",
    "_frozen_importlib_external",
)

# Python raises no audit event for these, and os.path.exists rests on them.
_PROBES = ("stat", "lstat", "access", "readlink")

_LARGEST_LOCAL_COPY = 1 << 26


class Watcher(Observer):
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the process
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        self.preloaded = glances.loaded_modules()
        self._local = threading.local()
        self._active = self._is_hooked = False

    def start(self, project: Project, sources: Iterable[str]) -> None:
        """Call it in the job's folder. What an earlier job in this process did is forgotten."""
        self._log.truncate(0)
        self._project, self._folder = project, os.getcwd()
        workdirs = {form for path in project.workdirs.values() for form in (path, os.path.realpath(path))}
        self._workdirs = [f"{path}/" for path in workdirs]
        # Resolving a path looks at each folder above it, and tracebacks look at the source files.
        self._seen = {(ENTRY, path) for path in (*sources, *_folders_above([project.root, *workdirs]))}
        self._links: tuple[str, ...] = ()
        # The inodes of finished jobs' files that the method has linked to.
        self._borrowed: set[int] = set()
        # A result of `stat` tells only its inode. The paths that it may be of are looked up when one is needed.
        self._by_inode: dict[int, set[str]] = {}
        self._unindexed = list(self._seen)
        self._active = True
        if not self._is_hooked:
            self._hook()

    def _hook(self) -> None:
        self._is_hooked = True
        sys.addaudithook(self._audit)
        for name in _PROBES:
            setattr(os, name, self._probing(getattr(os, name)))
        # In Python 3.13, Path.glob keeps the os.lstat that it found when it was imported.
        if hasattr(globber := getattr(sys.modules.get("glob"), "_StringGlobber", None), "lstat"):
            globber.lstat = staticmethod(os.lstat)  # type: ignore[union-attr]
        sys.meta_path.append(self)
        glances.watch_variables(partial(self._once, glances.VARIABLE))
        glances.watch_imports(partial(self._once, glances.IMPORTED))
        glances.watch_stat_fields(self._looked_at_inode)

    def stop(self, *, is_standard: bool) -> list[list[Any]]:
        """Returns every event, from every process. A standard method never writes the project's path."""
        self._active = False
        for name in () if is_standard else spelled_settings(self._folder, self._project):
            self.used_setting(name)
        return self.events()

    def events(self) -> list[list[Any]]:
        self._log.seek(0)
        return [json.loads(line) for line in self._log.read().splitlines()]

    @property
    def has_seen_links(self) -> bool:
        """Only this process, and its forks, know to follow the links that the method made."""
        return bool(self._links or self._borrowed)

    def take_over(self, events: Iterable[Iterable[Any]]) -> None:
        """Those of a process on another machine."""
        for event in events:
            self._append(*event)

    def looked(self, job: str, facet: str) -> None:
        if (facet, job) not in self._seen:
            self._seen.add((facet, job))
            self._append(LOOKED, job, facet)

    def used_setting(self, name: str) -> None:
        self._once(SETTING, name)

    def _once(self, what: str, name: str) -> None:
        if (what, name) not in self._seen:
            self._seen.add((what, name))
            self._append(what, name, None)

    def _looked_at_inode(self, kind: str, inode: int) -> None:
        while self._unindexed:
            with suppress(OSError, IndexError):  # The folder may be gone, or another thread may have got here first.
                what, path = self._unindexed.pop()
                for member in [f"{path}/{name}" for name in os.listdir(path)] if what == LISTING else [path]:
                    if signature := signature_of(member):
                        self._by_inode.setdefault(signature.inode, set()).add(member)
        for path in sorted(self._by_inode.get(inode, ())):
            self.note(kind, path)

    def named(self, path: str) -> None:
        """An option names this file, so native code may read it unseen."""
        signature = signature_of(path)
        if signature and stat.S_ISREG(signature.mode):
            self.note(NAMED, path)

    def asked_for(self, path: str) -> None:
        self.note(ENTRY, path)
        self.named(path)
        if self._active and set(path) & set("*?[") and not signature_of(path):
            import glob

            for match in glob.glob(path, recursive=True):
                self.named(match)

    def find_spec(self, name: str, folders: Iterable[str] | None = None, target: object = None) -> None:
        """As the last finder, this hears of each import that fails. A new file could make it succeed."""
        for folder in [self._project.root] if folders is None else folders:
            for suffix in (".py", "/__init__.py"):
                self.note(ENTRY, os.path.join(folder, name.rpartition(".")[2] + suffix))

    def note(self, what: str, given: Any) -> None:
        if not self._active or isinstance(given, int) or getattr(self._local, "busy", False):
            return
        self._local.busy = True
        try:
            path = absolute_path(os.fsdecode(given))
            if what != WROTE and f"{path}/".startswith(self._links):
                path = os.path.realpath(path)
            if (what, path) not in self._seen and not self._is_ignored(path):
                self._append(what, path, self._state_now(what, path))
                self._seen.add((what, path))
                self._unindexed.append((what, path))
        except (TypeError, FileNotFoundError):
            pass  # Not a path, or the working directory is gone: the call being watched will say so itself.
        finally:
            self._local.busy = False

    def _state_now(self, what: str, path: str) -> Any:
        if what in (WROTE, MADE_FOLDER):
            return None
        if what not in (FILE, NAMED):
            return outward_state(what, path)
        if not (signature := signature_of(path)):
            return None
        settle(signature)
        project, content = self._project, None
        # Each machine has its own copy of such files as time zones, which the daemon can compare only by content.
        is_ours = project.executor == LOCAL or path.startswith((f"{project.root}/", f"{project.input}/"))
        if not is_ours and stat.S_ISREG(signature.mode) and signature.size <= _LARGEST_LOCAL_COPY:
            with suppress(OSError):
                content = hash_file(path)
        return signature, content

    def _is_ignored(self, path: str) -> bool:
        if any(path.startswith(workdir) and _STORED.match(path, len(workdir)) for workdir in self._workdirs):
            return True
        return path.startswith(_SYSTEM) or is_installed_file(path) or is_accel_file(path)

    def _append(self, *event: Any) -> None:
        self._log.write(json.dumps(event).encode() + b"\n")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event == "open":
            path, _, flags = arguments
            if flags & (os.O_WRONLY | os.O_TRUNC):
                self._refuse_if_finished(path, self._borrowed)
            self.note(WROTE if flags & _WRITING else FILE, path)
            if flags & os.O_RDWR:
                self.note(WROTE, path)
        elif event == "sqlite3.connect":
            self._connected(os.fsdecode(arguments[0]))
        elif event == "os.mkdir":
            if not signature_of(arguments[0]):
                self.note(MADE_FOLDER, arguments[0])
        elif event in _CHANGES:
            for index in _CHANGES[event]:
                self._refuse_if_finished(arguments[index])
                self.note(WROTE, arguments[index])
            if event in ("os.symlink", "os.link"):
                self._linked(*map(os.fsdecode, arguments[:2]), symbolic=event == "os.symlink")
        elif not any(caller.package in _IMPORTERS for caller in islice(callers(), 1)):
            self.note(LISTING, "." if arguments[0] is None else arguments[0])

    def _linked(self, target: str, link: str, *, symbolic: bool) -> None:
        """The job's own link is no input, but what it leads to is."""
        if symbolic:
            self._links += (f"{os.path.abspath(link)}/",)
            target = os.path.join(os.path.dirname(link), target)
        if self._is_finished(target) and (signature := signature_of(target)):
            self._borrowed.add(signature.inode)
        self.named(target)

    def _is_finished(self, given: str) -> bool:
        """Whether the path lies in a published job. A running one has no record yet."""
        path = os.path.abspath(given)
        for workdir in self._workdirs:
            job, slash, _ = path.removeprefix(workdir).partition("/")
            if slash and JOB_ID.fullmatch(job):
                return signature_of(f"{workdir}{job}/{RECORD_NAME}") is not None
        return False

    def _refuse_if_finished(self, given: Any, inodes: Container[int] = ()) -> None:
        """Every later build would reuse the changed job."""
        if self._active and not isinstance(given, int):
            path = os.fsdecode(given)
            if self._is_finished(path) or (inodes and (found := signature_of(path)) and found.inode in inodes):
                raise UserError(f"{path} belongs to a finished job, so it cannot be changed. Work on a copy.")

    def _connected(self, database: str) -> None:
        if database.startswith("file:"):
            from urllib.parse import unquote, urlsplit

            database = unquote(urlsplit(database).path)
        # A method may be writing to it, which only makes the job unfit for reuse.
        self.named(database)
        log = signature_of(f"{database}-wal")
        self.note(NAMED if log and log.size else ENTRY, f"{database}-wal")

    def _probing(self, function: Callable[..., Any]) -> Any:
        @wraps(function)
        def probe(path: Any, *arguments: Any, **keywords: Any) -> Any:
            if keywords.get("dir_fd") is None:
                self.note(ENTRY, path)
            return function(path, *arguments, **keywords)

        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if function in abilities:
                abilities.add(probe)
        return probe


def _folders_above(paths: Iterable[str]) -> set[str]:
    found = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found
