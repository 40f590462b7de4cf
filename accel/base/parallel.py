"""Running work on every core, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakSet

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_PIECE_THREADS = 4

# A job's end shuts down the method's executors and waits for its threads. It knows Accel's by these.
OWN_EXECUTORS: "WeakSet[ThreadPoolExecutor]" = WeakSet()
OWN_THREADS = "accel-own"


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def piece_threads() -> int:
    """For work that parses or converts a piece of a file, and then writes it.

    Each holds about ten times a piece's size, so the limit is what bounds memory on a large machine.
    """
    return min(core_count(), _MOST_PIECE_THREADS)


class unlocked_cached_property(Generic[Result]):
    """Python 3.11's `cached_property` makes threads wait for each other, even on different objects."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, owner: object, kind: type | None = None) -> Result:
        value = vars(owner)[self._compute.__name__] = self._compute(owner)
        return value


def own_executor(threads: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    OWN_EXECUTORS.add(executor := ThreadPoolExecutor(threads, OWN_THREADS))
    return executor


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None, ahead: int = 0
) -> Iterator[Result]:
    """`map` on threads. At most one item more than there are threads is in flight at a time, and `ahead` more."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        # Starting a thread takes longer than a small item does.
        yield from (function(item) for item in first)
        return
    threads = threads or core_count()
    pending: deque[Future[Result]] = deque()
    pool = own_executor(threads)
    try:
        # Popped, so that the first items are freed like the others.
        for item in chain((first.pop(0) for _ in range(2)), items):
            pending.append(pool.submit(function, item))
            if len(pending) > threads + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
