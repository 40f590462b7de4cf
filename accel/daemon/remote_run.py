"""A job that runs on a Dask worker."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from accel.channel import Message
from accel.daemon.likeness import expectations
from accel.daemon.run import Run
from accel.daemon.workers import Process, launcher_for
from accel.error import ServerError, UserError
from accel.store.staging import Attempt

if TYPE_CHECKING:
    from accel.daemon.cluster import Cluster, RemoteWorker

_MOST_ATTEMPTS = 3
_QUEUED = {"op": "activity", "stage": "queued", "lines": ["Waiting for a Dask worker"], "progress": None}


class _Lost(ServerError):
    pass


@cache
def _cluster(address: str) -> Cluster:
    try:
        from accel.daemon.cluster import Cluster
    except ModuleNotFoundError:
        raise UserError(
            "Dask, which 'executor' needs, is not installed. Run: pip install 'accel-build[dask]'"
        ) from None
    return Cluster(address)


class RemoteRun(Run):
    _remote: RemoteWorker | None = None

    def execute(self) -> None:
        """An attempt that is lost with its Dask worker is made again, from the start and in a new folder."""
        for _ in range(_MOST_ATTEMPTS):
            self.error, self.subjobs, self._activity = None, {}, {True: _QUEUED}
            super().execute()
            if not isinstance(self.error, _Lost):
                return

    def _start_worker(self, attempt: Attempt) -> Process:
        project = self._store.project
        expected, launcher = expectations(project, self.plan), launcher_for(self.plan.code)
        self._remote = _cluster(project.executor).start(attempt, expected, launcher)
        return self._remote

    def _run_worker(self, attempt: Attempt) -> Message:
        try:
            outcome = super()._run_worker(attempt)
        finally:
            if is_lost := self._remote and self._remote.is_lost:
                # The process may live on, and it knows its folder by the job's name.
                self._scheduler.publisher.withhold(attempt.job)
        if is_lost:
            raise _Lost(f"{self.plan.method} lost its Dask worker {_MOST_ATTEMPTS} times. See the workers' logs.")
        return outcome

    def _answer(self, message: Message, worker: Process, attempt: Attempt) -> Any:
        if message["op"] == "build" and self._remote:
            self._remote.step_aside()
        return super()._answer(message, worker, attempt)
