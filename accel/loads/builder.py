"""Building a load's jobs, in a session with the daemon of its own or in a build script's."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from accel.base.channel import Message
from accel.base.errors import AccelError, JobError
from accel.jobs.job import Job
from accel.runtime.calls import build_request
from accel.script.client import Client
from accel.script.logbook import Unseen
from accel.script.urd import Display, Urd
from accel.store.store import Store

# Gets the running step's name, and its state as `ax status` has it.
Watch = Callable[[str, Message], object]


class Builder(ExitStack):
    """Until the `with` block ends, gc leaves its jobs alone. An exception from a watcher stops the job."""

    def __init__(
        self, store: Store, *, urd: Urd | None = None, watch: Watch | None = None, display: Display | None = None
    ) -> None:
        super().__init__()
        self.store = store
        self.watchers = [watch] if watch else []
        self._urd, self._display = urd, display or Unseen()

    @cached_property
    def _client(self) -> Client:
        return self.enter_context(Client(self.store.project))

    def build(self, step: str, /, **arguments: Any) -> Job:
        if self._urd:
            return Job(self._urd.build(f"loads.{step}", **arguments))

        def report(message: Message) -> None:
            for watch in self.watchers:
                watch(step, message["running"])

        answer = self._client.call(build_request(f"loads.{step}", arguments), report)
        job = Job(answer["job"], store=self.store)
        self._display.finished(step, job, made=answer["made"], seconds=answer["seconds"])
        return job


def cause_of(error: AccelError | OSError) -> str:
    """Without the names of the method and the stage, which mean nothing to a module's user."""
    return "\n".join(map(str.rstrip, error.status.values())) if isinstance(error, JobError) else str(error)
