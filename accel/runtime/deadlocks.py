"""Seeing that a slice waits for threads which did not survive its fork, as those of Polars do not.

Linux tells what each thread of a process is waiting for. If all wait without a time limit for locks of the process's
own, none is left to release them. Any other wait, and any wait elsewhere, shows only as idleness.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

LOOK_SECONDS = 0.5
_LOOKS_UNTIL_SUSPECT = 20
# Over those looks. A loop that polls for the missing threads uses less.
_IDLE_CPU_SECONDS = 0.2
_OMP_PAUSE_SOFT = 1
_POLARS_THREAD = re.compile(r"polars-\d|tokio-|async-executor")

DEADLOCK = (
    "The slice waits for a lock that none of its threads can release. Threads do not carry over into the slices, "
    "so a library that has started some before analysis, as Polars does, hangs there. "
    "Use it in analysis only, or do all the work in synthesis, where it runs on every core."
)
SUSPICION = (
    "has been idle for a while. Unless it waits for something outside, it hangs in a library that started threads "
    "before analysis: those do not carry over. Use that library in analysis only."
)

# The number of the system call futex, and its operations WAIT and WAIT_BITSET on a lock that no other process has.
_FUTEX = {"x86_64": "202", "aarch64": "98"}.get(os.uname().machine)
_PRIVATE_WAITS, _OPERATION = (0x80, 0x89), 0xFF


class _Thread(NamedTuple):
    waits_for_lock: bool
    # It grows whenever the thread has run.
    times_asleep: int


def has_threads() -> bool:
    """Whether this process may have more than one, native ones included."""
    return len(_thread_ids(os.getpid())) != 1


def has_polars_threads(*, in_doubt: bool) -> bool:
    """Whether Polars has computed anything here. `in_doubt` is the answer where threads cannot be listed."""
    if "polars" not in sys.modules:
        return False
    names = []
    for thread in _thread_ids(os.getpid()):
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm", errors="replace") as file:
            names.append(file.read())
    return any(map(_POLARS_THREAD.match, names)) if names else in_doubt


def end_openmp_threads() -> None:
    """GNU's OpenMP then starts new ones when it needs them, also in a fork. Packages bring copies of their own."""
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        for path in {line[line.index("/") :].rstrip("\n") for line in maps if "/libgomp" in line}:
            with suppress(OSError, AttributeError):
                ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


class Watch:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._looks = 0
        self._cpu_seconds = 0.0
        self._is_suspect = False

    def is_deadlocked(self) -> bool:
        threads = self._threads()
        # They are read one by one. If none has run by a second reading, all were waiting at one moment.
        return bool(threads) and all(it.waits_for_lock for it in threads.values()) and threads == self._threads()

    def has_turned_suspect(self) -> bool:
        """True once, when the process has hardly run for many looks."""
        self._looks += 1
        if self._is_suspect or self._looks % _LOOKS_UNTIL_SUSPECT:
            return False
        before, self._cpu_seconds = self._cpu_seconds, _cpu_seconds(self._pid)
        self._is_suspect = self._cpu_seconds - before < _IDLE_CPU_SECONDS
        return self._is_suspect

    def _threads(self) -> dict[int, _Thread]:
        """Empty if one of them cannot be read, as when it has just ended."""
        with suppress(OSError, KeyError):
            return {thread: _thread(f"/proc/{self._pid}/task/{thread}") for thread in _thread_ids(self._pid)}
        return {}


def _cpu_seconds(pid: int) -> float:
    """Zero if nothing tells, so that there is a word too many and not one too few."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        user, system = file.read().rpartition(b")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    import subprocess

    with suppress(OSError):
        # [[days-]hours:]minutes:seconds
        shown = subprocess.run(["/bin/ps", "-o", "time=", "-p", str(pid)], capture_output=True, text=True).stdout
        parts = reversed(re.findall(r"[\d.]+", shown))
        return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))
    return 0.0


def _thread_ids(pid: int) -> list[int]:
    with suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    return []


def _thread(folder: str) -> _Thread:
    with open(f"{folder}/syscall") as file:
        call, *arguments = file.read().split()
    with open(f"{folder}/status", errors="replace") as file:
        status = {name: value.strip() for name, _, value in (line.partition(":") for line in file)}
    waits = call == _FUTEX and int(arguments[1], 16) & _OPERATION in _PRIVATE_WAITS and not int(arguments[3], 16)
    return _Thread(waits and status["State"].startswith("S"), int(status["voluntary_ctxt_switches"]))
