"""Noting how each build went, in urd's log of builds."""

import time
from contextlib import suppress

from accel.base.channel import Message
from accel.base.errors import AccelError, StoreError
from accel.identity.credentials import hide_in_text
from accel.jobs.job import Job
from accel.script.urd import Display, WouldBuild
from accel.store.store import Store
from accel.urd import builds
from accel.urd.database import Database


class Unseen:
    """The display for work that nobody follows."""

    def running(self, name: str, state: Message) -> None: ...

    def finished(self, name: str, job: Job, *, made: bool, seconds: float) -> None: ...

    def failed(self, name: str) -> None: ...


class Logbook:
    """A display that passes everything on, and logs the build when its `with` block ends.

    Work that fails without raising sets `failure`.
    """

    def __init__(self, store: Store, script: str, display: Display) -> None:
        self.exit_code = 0
        self.failure = ""
        self._store = store
        self._script = script
        self._display = display
        self._started = time.time()
        self._jobs: list[tuple[str, str, bool]] = []

    def running(self, name: str, state: Message) -> None:
        self._display.running(name, state)

    def finished(self, name: str, job: Job, *, made: bool, seconds: float) -> None:
        self._jobs.append((str(name), str(job), made))
        self._display.finished(name, job, made=made, seconds=seconds)

    def failed(self, name: str) -> None:
        self._display.failed(name)

    def __enter__(self) -> "Logbook":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, WouldBuild):
            return
        outcome, failure = self._outcome(error)
        made = sum(is_new for _, _, is_new in self._jobs)
        build = builds.Build(
            script=self._script,
            started=self._started,
            ended=time.time(),
            made=made,
            reused=len(self._jobs) - made,
            jobs=self._jobs,
            outcome=outcome,
            failure=hide_in_text(failure),
        )
        # Trouble with the log must not hide how the build itself ended.
        with suppress(StoreError, OSError), Database.open(self._store.project.urd).writing() as transaction:
            builds.add(transaction, build)

    def _outcome(self, error: BaseException | None) -> tuple[str, str]:
        if isinstance(error, KeyboardInterrupt | BrokenPipeError):
            return builds.INTERRUPTED, ""
        if isinstance(error, Exception):
            return builds.FAILED, explain_failure(error)
        if self.failure:
            return builds.FAILED, self.failure
        code = error.code if isinstance(error, SystemExit) else self.exit_code
        return (builds.FAILED, f"The script exited with {code!r}.") if code else (builds.SUCCEEDED, "")


def explain_failure(error: Exception) -> str:
    """What a user is shown when a build ends with this error."""
    import traceback

    from accel.identity.credentials import hide_in_source
    from accel.runtime.failure import describe_failure, is_users_frame

    if not isinstance(error, AccelError):
        return describe_failure(error).rstrip()
    frames = list(filter(is_users_frame, traceback.extract_tb(error.__traceback__)))
    where = [f"  in {frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames[-1:]]
    return hide_in_source("\n".join([f"Error: {error}", *where]))
