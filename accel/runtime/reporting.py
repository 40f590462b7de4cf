"""What a job tells people: its status while it runs, and what it prints, stage by stage and slice by slice."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from accel.base.channel import Report
from accel.identity.credentials import hide_in_text, knows_secrets
from accel.runtime.forking import flush_open_files
from accel.store.record import OUTPUT_PREFIX

_SHOWN_ON_FAILURE = 4000
_SECONDS_BETWEEN_UPDATES = 0.1


class Activity:
    """One process's stage, stack of status lines and progress."""

    def __init__(self, report: Report, stage: str, sliceno: int | None = None) -> None:
        self._report = report
        self._sliceno = sliceno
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

    def warn(self, text: str | None) -> None:
        """A status line that `ax run` prints if the job stays at it, also where there is no progress bar."""
        self._reading = [text] if text else []
        self._send(now=True, warning=text)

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

    def _send(self, *, now: bool, warning: str | None = None) -> None:
        moment = time.monotonic()
        if now or moment - self._sent >= _SECONDS_BETWEEN_UPDATES:
            self._sent = moment
            lines = [hide_in_text(text) for (text,) in self._lines] + self._reading
            shown = {"stage": self._stage, "lines": lines, "progress": self._progress, "warning": warning}
            self._report({"op": "activity", "slice": self._sliceno, **shown})


@contextmanager
def captured(folder: str, label: str | int) -> Iterator[None]:
    """Works on the descriptors, so that native code and subprocesses are captured too."""
    path = f"{folder}/{OUTPUT_PREFIX}{label}"
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    try:
        yield
        flush_open_files()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        if not os.fstat(descriptor).st_size:
            os.unlink(path)
        elif knows_secrets():
            _hide_secrets(path)
        os.close(descriptor)


def _hide_secrets(path: str) -> None:
    with (
        open(path, encoding="utf-8", errors="surrogateescape", newline="") as printed,
        open(f"{path}.partial", "w", encoding="utf-8", errors="surrogateescape", newline="") as kept,
    ):
        kept.writelines(map(hide_in_text, printed))
    os.replace(f"{path}.partial", path)


def last_output(folder: str, label: str | int) -> str:
    """The end of what a stage printed, to show with its failure: a failed job's directory is not kept."""
    try:
        with open(f"{folder}/{OUTPUT_PREFIX}{label}", "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _SHOWN_ON_FAILURE))
            return file.read().decode(errors="replace").rstrip("\n") + "\n"
    except FileNotFoundError:
        return ""
