"""Running work on every core, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_PIECE_THREADS = 5


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def piece_threads() -> int:
    """For work that parses or converts a piece of a file, and then writes it.

    One more than the cores, to fill the waits for the disk and the GIL. Each holds about ten times a piece's size,
    so the limit is what bounds memory on a large machine.
    """
    return min(core_count() + 1, _MOST_PIECE_THREADS)


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None
) -> Iterator[Result]:
    """`map` on threads. At most one item more than there are threads is in flight at a time."""
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = threads or core_count()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
