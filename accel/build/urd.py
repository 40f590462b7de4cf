"""The `urd` that a build script receives."""

from collections.abc import Mapping
from typing import Any, Protocol

from accel.build.client import Client
from accel.channel import Message
from accel.datasets.job import Job
from accel.datasets.lists import JobList
from accel.dotdict import DotDict
from accel.runtime.calls import build_request
from accel.store.store import Store


class Display(Protocol):
    """How a front end follows a build."""

    def running(self, name: str, state: Message) -> None: ...

    def finished(self, name: str, job: Job, *, made: bool, seconds: float) -> None: ...

    def failed(self, name: str) -> None: ...


class Urd:
    def __init__(self, store: Store, client: Client, display: Display) -> None:
        self._store = store
        self._client = client
        self._display = display
        self.joblist = JobList()

    @property
    def info(self) -> DotDict:
        project = self._store.project
        return DotDict(slices=project.slices, input_directory=project.input, result_directory=project.results)

    def build(
        self,
        method: str,
        /,
        options: Mapping[str, Any] | None = None,
        datasets: Mapping[str, Any] | None = None,
        jobs: Mapping[str, Any] | None = None,
        name: str | None = None,
        **keywords: Any,
    ) -> Job:
        """The job for this call: an existing one if it is what running the method would give, else a new one."""
        request = build_request(method, {"options": options, "datasets": datasets, "jobs": jobs, **keywords})
        name = name or method
        try:
            answer = self._client.call(request, lambda message: self._display.running(name, message["running"]))
        except BaseException:
            self._display.failed(name)
            raise
        job = Job(answer["job"], name, store=self._store)
        self._display.finished(name, job, made=answer["made"], seconds=answer["seconds"])
        self.joblist.append(job)
        return job
