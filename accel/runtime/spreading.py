"""Giving shares of a job's work to processes on other Dask workers, and doing such a share.

A share is a slice, some pieces of a piecewise method, or a call. Its data goes through the job's scratch folder.

A forked slice inherits all that `prepare` left, and one elsewhere has only imported the method. It is sent
`prepare_res` and the writers, and declines unless the project's variables are the same there. What `prepare` has done
to a library cannot be seen, so a method with one must ask for its slices to be spread.
"""

import io
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from accel.base.channel import Message, Report
from accel.datasets.dataset import Dataset
from accel.identity.files import signature_of
from accel.identity.hashing import hash_bytes
from accel.identity.installation import is_users_file
from accel.identity.reads import CHANGES
from accel.jobs.job import Job, NoDataset, NoJob
from accel.methods.piece_steps import piece_step
from accel.runtime.piece_runs import PieceKeys, PieceRun
from accel.runtime.reporting import Output
from accel.runtime.running_job import RunningJob
from accel.runtime.stages import StageFailed, Stages
from accel.store.store import Store
from accel.tracing.watcher import Watcher

_NOT_SPREAD = "The work could not be spread, so this worker does it all:"
# Each takes a process that loads the method.
_MOST_SHARES_OF_PIECES = 32
_DECLINED = {"op": "done", "declined": True}
# Its place among the objects that both sides have.
_THE_JOB = -1


class Spreader:
    def __init__(self, job: RunningJob, watcher: Watcher) -> None:
        self._job, self._watcher = job, watcher

    def slices(self, method: ModuleType, prepare_res: Any, concurrency: int | None) -> dict[int, Message]:
        """The closing messages of the slices that ran elsewhere. The others are left to be forked here."""
        shares = [{"slice": sliceno} for sliceno in range(self._job.store.slices)]
        done = self._after_prepare(method, prepare_res, shares, concurrency)
        return {sliceno: answer["outcome"] for sliceno, answer in done.items()}

    def pieces(self, method: ModuleType, prepare_res: Any, concurrency: int | None, keys: PieceKeys) -> None:
        """Each share tells the daemon of the pieces that it has done. The others are left to be forked here."""
        count = min(len(keys), _MOST_SHARES_OF_PIECES)
        shares = [{"pieces": keys[start::count]} for start in range(count)]
        self._after_prepare(
            method, prepare_res, shares, concurrency, lambda it: self._job.progress(it["finished"], count, "shares")
        )

    def _after_prepare(
        self,
        method: ModuleType,
        prepare_res: Any,
        shares: list[Message],
        concurrency: int | None,
        report: Report | None = None,
    ) -> dict[int, Message]:
        """The answers of the shares that were done, by their number."""
        job = self._job
        if len(shares) == 1 or not getattr(method, "spread_slices", not hasattr(method, "prepare")):
            return {}
        has_written = any(writer._pending.has_begun for writer in job.writers.by_name.values())
        if has_written or self._watcher.has_seen_links or self._left_outside():
            return {}
        try:
            variables = _Variables()
            state = [prepare_res, job.writers.by_name, job.finished_datasets, job.subjobs, job.own_files.handover()]
            _StatePickler(packed := io.BytesIO(), job, variables).dump(state)
        except Exception:
            return {}
        common = {
            "state": self._leave(packed.getvalue()),
            "variables": variables.digest,
            "stand_ins": job.store.stand_ins,
        }
        answers = self._ask([common | share for share in shares], concurrency, report)
        for answer in filter(None, answers):
            if answer["op"] == "failed":
                raise StageFailed(answer["stage"], answer["text"])
        done = {number: answer for number, answer in enumerate(answers) if "declined" not in answer}
        for number, answer in done.items():
            self._watcher.take_over(answer["events"])
            for path, inode in answer["left"].items() if hasattr(method, "synthesis") else ():
                if not (found := signature_of(path)) or found.inode != inode:
                    problem = f"It wrote {path}, which is not shared with synthesis. Write in the job's own folder."
                    raise StageFailed(f"analysis({number})", problem)
        return done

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
            with Output(folder, "call").captured():
                load()
                value = _load(share["call"], job)(share["item"])
            return {"op": "done", "value": self._leave(_dumps(value, job))}
        try:
            with Output(folder, "import").captured():
                method = load()
                pieces = PieceRun(job, self._watcher, step) if (step := piece_step(method)) else None
            variables = _Variables()
            if variables.digest != share["variables"] or os.getcwd() != folder:
                return _DECLINED
            job.store.stand_ins = share["stand_ins"]
            state = _load(share["state"], job, list(variables.objects.values()))
            prepare_res, job.writers.by_name, job.finished_datasets, job.subjobs, files = state
            job.own_files.take_over(files)
        except Exception:
            return _DECLINED
        os.chdir(job.attempt.folder)
        stages = Stages(job, self._watcher, None)
        if pieces:
            outcome = stages.run_pieces(pieces, method, prepare_res, share["pieces"])
        else:
            outcome = stages.run_slice(method, prepare_res, share["slice"])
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
        paths = {path for what, path, _ in self._watcher.events() if what in CHANGES}
        return {path: found.inode for path in paths if (found := signature_of(path))}


class _Variables(pickle.Pickler):
    """The variables of the project's modules, as a pickle that is only ever hashed.

    Where two processes get one `digest`, their `objects` correspond in order. It raises if a value has no pickle.
    """

    def __init__(self) -> None:
        super().__init__(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self.objects: dict[int, Any] = {}
        loaded = sys.modules.copy()
        paths = {name: vars(it).get("__file__") for name, it in loaded.items() if isinstance(it, ModuleType)}
        self._modules = sorted(name for name, path in paths.items() if path and is_users_file(path))
        self.dump({name: _without_pythons(vars(sys.modules[name])) for name in self._modules})
        self.digest = hash_bytes(file.getvalue())

    def persistent_id(self, value: Any) -> None:
        if type(value) not in (type(None), bool, int, float, str, bytes, tuple):
            self.objects.setdefault(id(value), value)

    def reducer_override(self, value: Any) -> Any:
        """A pickle has only the name of a function or a class, but they can hold values too."""
        if isinstance(value, ModuleType):
            return str, (value.__name__,)
        if isinstance(value, FunctionType) and is_users_file(value.__code__.co_filename):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return str, (value.__qualname__,), [value.__defaults__, value.__kwdefaults__, vars(value), cells]
        if isinstance(value, type) and value.__module__ in self._modules:
            return str, (value.__qualname__,), _without_pythons(vars(value))
        if isinstance(value, staticmethod | classmethod):
            return str, (), [value.__func__]
        if isinstance(value, property):
            return str, (), [value.fget, value.fset, value.fdel]
        return NotImplemented


def _without_pythons(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Python's own entries are left out, but not the user's special methods."""
    return {name: it for name, it in namespace.items() if not name.startswith("__") or isinstance(it, FunctionType)}


class _StatePickler(pickle.Pickler):
    """For what `prepare` left. Handles arrive as handles, and the project's variables as those of the other side."""

    def __init__(self, file: io.BytesIO, job: RunningJob, variables: _Variables) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {key: place for place, key in enumerate(variables.objects)} | {id(job): _THE_JOB}
        self._writers = set(map(id, job.writers.by_name.values()))
        pending = [writer._pending for writer in job.writers.by_name.values()]
        self._writers_sets = {id(own) for rows in pending for own in (rows.hidden, rows.visited)}

    def persistent_id(self, value: Any) -> int | None:
        if id(value) in self._places:
            return self._places[id(value)]
        # A writer's own sets are never iterated over.
        if isinstance(value, set | frozenset) and id(value) not in self._writers_sets:
            raise pickle.PicklingError("A set that is built anew can iterate in another order.")
        return None

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._writers:
            return _blank, (type(value),), vars(value)
        if type(value) is Job:
            return Job, (str(value), value._alias)
        if type(value) is Dataset:
            return _dataset, (value.full_id,)
        return (type(value), ()) if isinstance(value, NoJob | NoDataset) else NotImplemented


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _dataset(full_id: str) -> Dataset:
    """With its store given, opening it does not count as a look at its job."""
    return Dataset(full_id, store=Store.current())


def _dumps(value: Any, job: RunningJob) -> bytes:
    """For a call and its value, which may hold closures."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            return _THE_JOB if value is job else None

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _load(path: str, job: RunningJob, variables: Sequence[Any] = ()) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return job if place == _THE_JOB else variables[place]

    with open(path, "rb") as file:
        return Unpickler(file).load()
