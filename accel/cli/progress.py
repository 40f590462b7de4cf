"""How `ax run` shows a build: a line for each job and, on a terminal, a progress bar for a long one."""

import sys
import threading
from typing import TYPE_CHECKING

import accel.colour
from accel.base.channel import Message
from accel.base.wording import counted
from accel.jobs.job import Job

if TYPE_CHECKING:
    from accel.cli.progress_bar import ProgressBar

_SECONDS_BEFORE_BAR = 0.4
_SECONDS_BEFORE_WARNING = 2.0


class BuildDisplay:
    def __init__(self, *, full_path: bool, quiet: bool = False) -> None:
        self._full_path = full_path
        self._quiet = quiet
        self._on_terminal = sys.stdout.isatty()
        self._bar: ProgressBar | None = None
        self._lock = threading.RLock()
        # When each job first showed each warning. None once that has been printed.
        self._warned: dict[tuple[str, str], float | None] = {}

    def running(self, name: str, state: Message) -> None:
        self._pass_on_warning(name, state)
        if self._on_terminal and not self._quiet and state["seconds"] >= _SECONDS_BEFORE_BAR:
            from accel.cli.progress_bar import ProgressBar

            with self._lock:
                self._bar = self._bar or ProgressBar()
                self._bar.show(name, state)

    def finished(self, name: str, job: Job, *, made: bool, seconds: float) -> None:
        verdict, style = ("MAKE", "green") if made else ("link", "faint")
        where = job.path if self._full_path else job
        ran, reused = job.store.record(job).pieces if made and not self._quiet else (0, 0)
        pieces = f", {reused:,} of {counted(ran + reused, 'piece')} reused" if reused else ""
        self._line(name, verdict, f"  {where:<12} {seconds:7.1f} seconds{pieces}", style)

    def failed(self, name: str) -> None:
        self._line(name, "FAIL", "", "red")

    def close(self) -> None:
        """Take the bar off the screen."""
        with self._lock:
            if self._bar:
                self._bar.close()
                self._bar = None

    def _pass_on_warning(self, name: str, state: Message) -> None:
        while state["subjob"]:
            state = state["subjob"]
        warning = next(filter(None, (activity.get("warning") for activity in state["activity"])), None)
        since = self._warned.setdefault((state["job"], warning), state["seconds"]) if warning else None
        if since is not None and state["seconds"] - since >= _SECONDS_BEFORE_WARNING:
            with self._lock:
                self._warned[state["job"], str(warning)] = None
                self.close()
                print(f"{name}: {warning}", file=sys.stderr, flush=True)

    def _line(self, name: str, verdict: str, rest: str, style: str) -> None:
        with self._lock:
            self.close()
            if not self._quiet:
                print(f"   - {name:<30} {getattr(accel.colour, style)(verdict)}{rest}", flush=True)
