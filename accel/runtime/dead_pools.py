"""Polars' threads do not survive a fork, and a slice that hands them work waits for ever. This makes that an error."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_LOOK_SECONDS = 0.5
_STALLED_LOOKS = 4
_IDLE_CPU_SECONDS = 0.005

_PROBLEM = (
    "Polars was already used before analysis, and its threads do not carry over into the slices, so it hangs here. "
    "Use it in analysis only, or do all the work in synthesis, where it runs on every core."
)


def polars_has_threads() -> bool:
    if "polars" in sys.modules:
        with suppress(OSError):
            return any(_thread_name(thread).startswith("polars") for thread in os.listdir("/proc/self/task"))
    return False


def _thread_name(thread: str) -> str:
    with open(f"/proc/self/task/{thread}/comm") as file:
        return file.read()


def report_stall(report: Callable[[str], None]) -> None:
    """Call `report` if this thread comes to a stand inside Polars. Much of Polars needs no threads, and works."""
    watched = threading.get_ident()

    def watch() -> None:
        stalled = 0
        while stalled < _STALLED_LOOKS:
            before = time.process_time()
            time.sleep(_LOOK_SECONDS)
            inside = sys._current_frames()[watched].f_globals.get("__name__", "").startswith("polars.")
            stalled = stalled + 1 if inside and time.process_time() - before < _IDLE_CPU_SECONDS else 0
        report(_PROBLEM)

    threading.Thread(target=watch, daemon=True).start()
