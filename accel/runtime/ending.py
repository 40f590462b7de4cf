"""Ending a job's or a slice's work as the interpreter's exit would, which a forked process never comes to.

Threads and child processes are waited for, atexit handlers run, and what is still open is closed.
"""

import atexit
import gc
import os
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

from accel.base.parallel import OWN_EXECUTORS, OWN_THREADS
from accel.methods.catalogue import USERS_MODULES
from accel.runtime.forking import flush_open_files, living

_SECONDS_BETWEEN_LOOKS = 0.02
# They write their last bytes only when they are closed.
_COMPRESSORS = ("gzip.GzipFile", "bz2.BZ2File", "lzma.LZMAFile", "compression.zstd.ZstdFile")
_EXECUTOR, _POPEN = "concurrent.futures.Executor", "subprocess.Popen"
_POOL, _MANAGER = "multiprocessing.pool.Pool", "multiprocessing.managers.BaseManager"
_PROCESS = "multiprocessing.process.BaseProcess"
_WAITING = "Waiting for the {} that the method left running."

Warn = Callable[[str | None], None]


class Ending:
    """Call `begin` in the process that is to end by it, before the method's code runs there."""

    def __init__(self, root: str) -> None:
        self._root = root
        # What a slice has from before its fork. That is left to the job's own process.
        self._inherited: dict[int, Any] = {}
        self._inherited_variables: dict[str, dict[str, Any]] = {}

    def for_slices(self) -> "Ending":
        ending = copy(self)
        ending._inherited = {
            id(it): it for it in self._own(_EXECUTOR, _POPEN, _POOL, _MANAGER, _PROCESS, *_COMPRESSORS)
        }
        ending._inherited_variables = {name: dict(variables) for name, variables in self._projects_modules()}
        return ending

    def begin(self) -> None:
        # There is no public way to drop or to run the handlers. multiprocessing does the same in its forks.
        atexit._clear()

    def await_threads(self, warn: Warn) -> None:
        """The method may still write rows meanwhile."""
        if _methods_threads():
            warn(_WAITING.format("threads"))
            for executor in self._own(_EXECUTOR):
                if executor not in OWN_EXECUTORS:
                    executor.shutdown()
            while threads := [thread for thread in _methods_threads() if not thread.daemon]:
                threads[0].join()
            warn(None)
        atexit._run_exitfuncs()

    def close(self, warn: Warn) -> None:
        """After this, the method's code can no longer run."""
        # Daemon threads may trip over what is taken away.
        threading.excepthook = lambda failure: None
        if logging := sys.modules.get("logging"):
            logging.shutdown()
        if self._drop_variables():
            flush_open_files()
            gc.collect()
        if compressors := self._own(*_COMPRESSORS):
            flush_open_files()
            for file in compressors:
                file.close()
        if _has_children():
            warn(_WAITING.format("processes"))
            self._await_children()

    def _drop_variables(self) -> bool:
        """The last first, so that an object's finaliser still finds the imports and functions above it."""
        has_dropped = False
        for name, variables in reversed(list(self._projects_modules())):
            inherited = self._inherited_variables.get(name, {})
            for variable in reversed(list(variables)):
                if not variable.startswith("__") and variables.get(variable) is not inherited.get(variable):
                    del variables[variable]
                    has_dropped = True
        return has_dropped

    def _await_children(self) -> None:
        started = self._own(_POPEN)
        # A child may go on until its input ends, or until nobody takes its output.
        for pipe in (*(it.stdin for it in started), *(pipe for it in started for pipe in (it.stdout, it.stderr))):
            if pipe:
                with suppress(BrokenPipeError):
                    pipe.close()
        for process in started:
            process.wait()
        for pool in self._own(_POOL):
            pool.terminate()
        for manager in self._own(_MANAGER):
            if hasattr(manager, "shutdown"):
                manager.shutdown()
        for process in sys.modules["multiprocessing"].active_children() if _loaded(_PROCESS) else ():
            if id(process) not in self._inherited:
                if process.daemon:
                    process.terminate()
                process.join()

    def _own(self, *kinds: str) -> list[Any]:
        return [it for it in living(*_loaded(*kinds)) if id(it) not in self._inherited]

    def _projects_modules(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, path in list(USERS_MODULES.items()):
            if path.startswith(f"{self._root}/"):
                yield name, getattr(sys.modules.get(name), "__dict__", {})


def await_background(warn: Warn) -> None:
    """For the job's own process: wait for what a shell has started with `&`. Only Linux shows those."""
    if _has_had_children() and _orphans():
        warn(_WAITING.format("processes"))
        while _orphans():
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def is_alone() -> bool:
    """False if something that nobody waits for, such as a daemon thread, may still write the job's files."""
    return not (_methods_threads() or _has_children())


def _loaded(*kinds: str) -> list[type]:
    """The classes with these full names. There is no object of one whose module is not loaded."""
    found = (getattr(sys.modules.get(module), name, None) for module, _, name in (it.rpartition(".") for it in kinds))
    return [kind for kind in found if kind]


def _methods_threads() -> list[threading.Thread]:
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return [thread for thread in others if not thread.name.startswith(OWN_THREADS)]


def _has_children() -> bool:
    if not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _has_had_children() -> bool:
    return bool(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) or _has_children()


def _orphans() -> list[int]:
    """The running processes of this job whose parents are gone."""
    group, parents = os.getpgrp(), {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if os.path.isdir("/proc/self") else ():
        with suppress(OSError):
            if os.getpgid(pid) == group:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    state, parent = file.read().rpartition(b")")[2].split()[:2]
                if state != b"Z":
                    parents[pid] = int(parent)
    return [pid for pid, parent in parents.items() if parent not in parents and pid != group]
