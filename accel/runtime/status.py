"""Telling the person who is waiting what a job is doing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from accel.base.channel import Report
from accel.identity.credentials import hide_in_text

_SECONDS_BETWEEN_UPDATES = 0.1


class Activity:
    """One process's stage, stack of status lines and progress."""

    def __init__(self, report: Report, stage: str) -> None:
        self._report = report
        self._stage = stage
        self._lines: list[list[str]] = []
        self._progress: list[float | str | None] | None = None
        self._reading: list[str] = []
        self._sent = 0.0

    def enter(self, stage: str) -> None:
        self._stage, self._progress, self._reading = stage, None, []
        self._send(now=True)

    def progress(self, done: float, total: float | None, unit: str) -> None:
        is_first, self._progress = self._progress is None, [done, total, unit]
        self._send(now=is_first or done == total)

    def reading(self, text: str | None) -> None:
        self._reading = [text] if text else []
        self._send(now=False)

    @contextmanager
    def status(self, text: str) -> Iterator[Callable[[str], None]]:
        line = [str(text)]

        def update(text: str) -> None:
            line[0] = str(text)
            self._send(now=False)

        self._lines.append(line)
        self._send(now=True)
        try:
            yield update
        finally:
            self._lines = [other for other in self._lines if other is not line]
            self._send(now=True)

    def _send(self, *, now: bool) -> None:
        moment = time.monotonic()
        if now or moment - self._sent >= _SECONDS_BETWEEN_UPDATES:
            self._sent = moment
            lines = [hide_in_text(text) for (text,) in self._lines] + self._reading
            self._report({"op": "activity", "stage": self._stage, "lines": lines, "progress": self._progress})


@contextmanager
def dummy_status(text: str) -> Iterator[Callable[[str], None]]:
    """Takes the place of `status` where nothing should be shown."""
    yield lambda text: None


@contextmanager
def status(text: str) -> Iterator[Callable[[str], None]]:
    """Show `text` in `ax run` and `ax status` while the block runs. Yields a function that replaces it."""
    from accel.runtime.running_job import RunningJob

    job = RunningJob.instance
    with job.activity.status(text) if job else dummy_status(text) as update:
        yield update
