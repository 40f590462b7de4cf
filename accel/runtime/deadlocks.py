"""Seeing that a slice waits for threads which did not survive its fork, as those of Polars and OpenMP do not.

Linux tells what each thread of a process is waiting for. If all wait without a time limit for locks of the process's
own, none is left to release them. Elsewhere nothing is seen.
"""

import os
from contextlib import suppress
from typing import NamedTuple

LOOK_SECONDS = 0.5
_LOOKS_UNTIL_SUSPECT = 20

DEADLOCK = (
    "The slice waits for a lock that none of its threads can release. Threads do not carry over into the slices, "
    "so a library that has started some before analysis, as Polars and OpenMP do, hangs there. "
    "Use it in analysis only, or do all the work in synthesis, where it runs on every core."
)
SUSPICION = "Waiting for a lock. A library whose threads started before analysis may hang here."

# The number of the system call futex, and its operations WAIT and WAIT_BITSET on a lock that no other process has.
_FUTEX = {"x86_64": "202", "aarch64": "98"}.get(os.uname().machine)
_PRIVATE_WAITS, _OPERATION = (0x80, 0x89), 0xFF


class _Thread(NamedTuple):
    is_asleep: bool
    waits_for_lock: bool
    # It grows whenever the thread has run.
    times_asleep: int


def has_threads() -> bool:
    """Whether this process has more than one, native ones included."""
    return len(_thread_ids(os.getpid())) > 1


class Watch:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._main: _Thread | None = None
        self._idle_looks = 0

    def is_deadlocked(self) -> bool:
        threads = self._threads()
        # They are read one by one. If none has run by a second reading, all were waiting at one moment.
        return bool(threads) and all(it.waits_for_lock for it in threads.values()) and threads == self._threads()

    def has_turned_suspect(self) -> bool:
        """True once, when the main thread has long waited for a lock, beside others that sleep but may yet wake."""
        threads = self._threads()
        before, self._main = self._main, threads.get(self._pid)
        is_idle = before == self._main and all(it.is_asleep for it in threads.values())
        self._idle_looks = self._idle_looks + 1 if is_idle and before and before.waits_for_lock else 0
        return self._idle_looks == _LOOKS_UNTIL_SUSPECT

    def _threads(self) -> dict[int, _Thread]:
        """Empty if one of them cannot be read, as when it has just ended."""
        with suppress(OSError, KeyError):
            return {thread: _thread(f"/proc/{self._pid}/task/{thread}") for thread in _thread_ids(self._pid)}
        return {}


def _thread_ids(pid: int) -> list[int]:
    with suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    return []


def _thread(folder: str) -> _Thread:
    with open(f"{folder}/syscall") as file:
        call, *arguments = file.read().split()
    with open(f"{folder}/status", errors="replace") as file:
        status = {name: value.strip() for name, _, value in (line.partition(":") for line in file)}
    is_asleep = status["State"].startswith("S")
    waits = call == _FUTEX and int(arguments[1], 16) & _OPERATION in _PRIVATE_WAITS and not int(arguments[3], 16)
    return _Thread(is_asleep, is_asleep and waits, int(status["voluntary_ctxt_switches"]))
