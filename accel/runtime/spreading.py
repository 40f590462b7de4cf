"""Giving shares of a job's work to processes on other Dask workers, and doing such a share.

A share is a slice, or a call. Its data goes through the job's scratch folder.
"""

import io
import os
import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import cloudpickle

from accel.base.channel import Message, Report
from accel.identity.files import signature_of
from accel.identity.reads import MADE_FOLDER, WROTE
from accel.runtime import carrying
from accel.runtime.analysis import StageFailed
from accel.runtime.output import captured
from accel.runtime.running_job import RunningJob
from accel.runtime.stages import Stages
from accel.tracing.watcher import Watcher

_NOT_SPREAD = "The work could not be spread, so this worker does it all:"
_DECLINED = {"op": "done", "declined": True}


class Spreader:
    def __init__(self, job: RunningJob, watcher: Watcher, sources: Mapping[str, bytes]) -> None:
        self._job, self._watcher, self._sources = job, watcher, sources

    def slices(self, method: ModuleType, prepare_res: Any, concurrency: int | None) -> dict[int, Message]:
        """The closing messages of the slices that ran elsewhere. The others are left to be forked here."""
        job = self._job
        if job.store.slices == 1 or self._watcher.has_seen_links or self._left_outside():
            return {}
        try:
            if hasattr(method, "prepare"):
                carrying.check_libraries(self._sources)
            variables = carrying.Variables()
            packed = carrying.pack(job, variables, prepare_res)
        except Exception:
            return {}
        common = {"state": self._leave(packed), "variables": variables.digest, "stand_ins": job.store.stand_ins}
        answers = self._ask([common | {"slice": sliceno} for sliceno in range(job.store.slices)], concurrency)
        for answer in filter(None, answers):
            if answer["op"] == "failed":
                raise StageFailed(answer["stage"], answer["text"])
        done = {sliceno: answer for sliceno, answer in enumerate(answers) if "declined" not in answer}
        for sliceno, answer in done.items():
            self._watcher.take_over(answer["events"])
            for path, inode in answer["left"].items() if hasattr(method, "synthesis") else ():
                if not (found := signature_of(path)) or found.inode != inode:
                    problem = f"It wrote {path}, which is not shared with synthesis. Write in the job's own folder."
                    raise StageFailed(f"analysis({sliceno})", problem)
        return {sliceno: answer["outcome"] for sliceno, answer in done.items()}

    def calls(self, function: Callable[[Any], Any], items: Sequence[Any], finished: Callable[[int], None]) -> Any:
        """The function's value for each item. It may only write parts.

        None if any call fails, which the job's output then notes.
        """
        try:
            path = self._leave(_dumps(function, self._job))
        except Exception as error:
            print(_NOT_SPREAD, error)
            return None
        answers = self._ask([{"call": path, "item": item} for item in items], None, lambda it: finished(it["finished"]))
        for answer in answers:
            if answer and answer["op"] == "failed":
                print(_NOT_SPREAD, answer["text"])
                return None
        return [_load(answer["value"], self._job) for answer in answers]

    def serve(self, share: Message, load: Callable[[], ModuleType]) -> Message:
        job = self._job
        # What the method prints or writes while it loads has been kept once already.
        os.chdir(folder := os.path.realpath(tempfile.mkdtemp(dir=job.scratch_folder())))
        if "call" in share:
            with captured(folder, "call"):
                load()
                value = _load(share["call"], job)(share["item"])
            return {"op": "done", "value": self._leave(_dumps(value, job))}
        try:
            with captured(folder, "import"):
                method = load()
            variables = carrying.Variables()
            if variables.digest != share["variables"] or os.getcwd() != folder:
                return _DECLINED
            job.store.stand_ins = share["stand_ins"]
            with open(share["state"], "rb") as file:
                prepare_res = carrying.unpack(job, variables, file.read())
        except Exception:
            return _DECLINED
        os.chdir(job.attempt.folder)
        outcome = Stages(job, None).run_slice(method, prepare_res, share["slice"])
        return {"op": "done", "outcome": outcome, "events": self._watcher.events(), "left": self._left_outside()}

    def _ask(self, shares: list[Message], at_once: int | None, report: Report | None = None) -> list[Message]:
        """After a failure, the shares that were stopped have an empty answer."""
        return list(self._job.daemon.call({"op": "spread", "shares": shares, "at_once": at_once}, report))

    def _leave(self, data: bytes) -> str:
        descriptor, path = tempfile.mkstemp(dir=self._job.scratch_folder())
        with open(descriptor, "wb") as file:
            file.write(data)
        return path

    def _left_outside(self) -> dict[str, int]:
        """The inode of each file that the method has left outside the workdirs, where it may not be shared."""
        paths = {path for what, path, _ in self._watcher.events() if what in (WROTE, MADE_FOLDER)}
        return {path: found.inode for path in paths if (found := signature_of(path))}


def _dumps(value: Any, job: RunningJob) -> bytes:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> str | None:
            return "job" if value is job else None

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _load(path: str, job: RunningJob) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> RunningJob:
            return job

    with open(path, "rb") as file:
        return Unpickler(file).load()
