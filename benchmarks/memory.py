"""The peak memory of a command and its server."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

from benchmarks.commands import BenchmarkError

_SAMPLE_SECONDS = 0.01


def peak_memory(run: Callable[[], object], server: int) -> int:
    """The most resident bytes seen at once in the server, the processes that `run` starts, and their descendants.

    It is sampled, and a page that several processes share counts once for each.
    """
    this, serving = psutil.Process(os.getpid()), psutil.Process(server)
    others = set(this.children()) - {serving}
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        while wait([running], _SAMPLE_SECONDS).not_done:
            peak = max(peak, sum(map(_resident_bytes, set(this.children()) - others)))
        running.result()
    if serving.status() == psutil.STATUS_ZOMBIE:
        raise BenchmarkError("The server was replaced during the work, so its memory went unmeasured.")
    return peak


def _resident_bytes(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in root, *root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total
