"""Asking the daemon for many jobs side by side."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from accel.base.channel import Message
from accel.base.errors import JobError
from accel.base.parallel import core_count
from accel.script.client import Client


class _Stopped(Exception):
    """The batch no longer wants this job."""


def call_side_by_side(
    client: Client,
    requests: Sequence[Message],
    *,
    on_progress: Callable[[int, Message], None],
    on_answer: Callable[[int, Message], None],
    on_failure: Callable[[int], None],
    on_job_error: Callable[[int, JobError], None] | None = None,
) -> None:
    """Answers come in the order of `requests`, on the caller's thread.

    The first failure, or Ctrl-C, stops the running jobs and starts no more. It is raised once all have ended.
    With `on_job_error`, a job that ran and failed is an answer like any other.
    """
    stopping = threading.Event()
    failures: list[tuple[int, BaseException]] = []

    def call(index: int) -> Message | JobError | None:
        def report(message: Message) -> None:
            if stopping.is_set():
                raise _Stopped
            on_progress(index, message)

        try:
            return None if stopping.is_set() else dict(client.call(requests[index], report))
        except _Stopped:
            return None
        except BaseException as error:
            if on_job_error and isinstance(error, JobError):
                return error
            failures.append((index, error))
            stopping.set()
            return None

    # One more than the cores, because a job also waits for the disk.
    with ThreadPoolExecutor(core_count() + 1) as pool:
        try:
            for index, answer in enumerate(pool.map(call, range(len(requests)))):
                if isinstance(answer, JobError):
                    assert on_job_error
                    on_job_error(index, answer)
                elif answer:
                    on_answer(index, answer)
        finally:
            stopping.set()
    if failures:
        index, error = failures[0]
        on_failure(index)
        raise error
