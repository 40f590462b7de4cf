"""One running job, from the daemon's side."""

from __future__ import annotations

import json
import threading
import time
import traceback
from functools import cache
from typing import TYPE_CHECKING, Any

from accel.base.channel import Hangup, Message
from accel.base.errors import AccelError, BuildError, JobError, ServerError, StoreError
from accel.cache.collecting import reached_by
from accel.cache.intact import require_intact
from accel.cache.planning import Plan
from accel.daemon.publishing import make_record
from accel.daemon.session import Session
from accel.identity.files import digest_file
from accel.identity.hashing import Digest, hash_bytes
from accel.runtime.failure import describe_exit
from accel.runtime.workers import Process
from accel.store.record import Record, Setup, plain_fields
from accel.store.staging import Attempt, promote_objects, seal_files
from accel.urd import index
from accel.urd.caches import read_note, write_note

if TYPE_CHECKING:
    from accel.daemon.scheduler import Scheduler


class Run:
    """Has a thread of its own, because it outlives the build that started it if another one is waiting."""

    def __init__(
        self, scheduler: Scheduler, plan: Plan, request: Message, session: Session, parent: Run | None
    ) -> None:
        self._scheduler = scheduler
        self._store = scheduler.store
        self._request = request
        self.plan = plan
        self.session = session
        self.parent = parent
        # A trial is run only to see what it gives, and is never published.
        self.is_trial = bool(request.get("trial"))
        self.waiters = 0
        self.finished = threading.Event()
        self.cancelled = False
        self.setup: Setup | None = None
        self.record: Record | None = None
        # Whether `record` is an earlier job's, which this run only confirmed.
        self.confirmed = False
        # The secrets that its subjobs were given, and whether it or any of them asked an outside source.
        self.passed_on: set[str] = set()
        self.asked = plan.always_run
        self.error: AccelError | None = None
        self.subjobs: dict[str, bool] = {}
        self.awaited_subjob: Run | None = None
        self._memos: dict[Digest, bool] = {}
        # All the memos of each job that has supplied one: a job that needs one of them tends to need many.
        self._memos_of_job = cache(self._store.memos)
        # Each slice has a line. The main process has one, under None, whatever its stage.
        self._activity: dict[int | None, Message] = {}
        self._worker: Process | None = None
        self._worker_lock = threading.Lock()

    @property
    def lineage(self) -> list[Run]:
        """This run, and the runs that it is a subjob of."""
        return [self, *(self.parent.lineage if self.parent else ())]

    def cancel(self) -> None:
        with self._worker_lock:
            self.cancelled = True
            if self._worker:
                self._worker.kill()

    def describe(self) -> Message:
        """What `ax status` and the progress bar show."""
        subjob = self.awaited_subjob
        return {
            "job": self.setup.id if self.setup else "",
            "method": self.plan.method,
            "script": self.session.script,
            "waiters": self.waiters,
            "seconds": time.time() - self.setup.started if self.setup else 0.0,
            "activity": list(self._activity.values()),
            "subjob": subjob.describe() if subjob else None,
        }

    def execute(self) -> None:
        publisher = self._scheduler.publisher
        try:
            attempt = publisher.begin(self._request["workdir"] or self._store.project.target_workdir)
            try:
                self._make(attempt)
            finally:
                self._store.running.pop(attempt.job, None)
                publisher.end(attempt)
        except AccelError as error:
            self.error = error
        except OSError as error:
            self.error = StoreError(f"{self.plan.method} could not be stored: {error}")
        except Exception:
            self.error = ServerError(f"The daemon failed while running {self.plan.method}:\n{traceback.format_exc()}")

    def _make(self, attempt: Attempt) -> None:
        plan, scheduler = self.plan, self._scheduler
        scheduler.hold(self.session, [attempt.job, *map(hash_bytes, plan.code.sources.values())])
        self.setup = self._store.running[attempt.job] = Setup(
            id=attempt.job,
            method=plan.method,
            module=plan.code.module,
            caption=self._request["caption"],
            script=self.session.script,
            started=time.time(),
            project_slices=self._store.project.slices,
            key=plan.key,
            code=plan.code.digest,
            modules=plan.code.modules,
            packages=plan.code.packages,
            sources=scheduler.publisher.keep_sources(attempt, plan.code),
            arguments=plan.arguments,
            named_files=plan.named_files,
        )
        outcome = self._run_worker(attempt)
        if outcome["op"] == "failed":
            raise JobError(attempt.job, plan.method, {outcome["stage"]: outcome["text"]})
        if not outcome["alone"]:
            # A daemon thread or a child may have written until the process was killed.
            outcome["files"] = seal_files(attempt.folder)
        try:
            record = make_record(
                scheduler.planner,
                plan,
                self.setup,
                outcome,
                subjobs=self.subjobs,
                memos={key: self._memos[key] for key in outcome["memos"]},
                passed_on=self.passed_on,
                asked=self.asked,
                session=self.session,
            )
            read = {job for job, facet in record.looks if facet == "content"}
            require_intact(self._store, read, scheduler.planner.caches)
        except AccelError as error:
            raise JobError(attempt.job, plan.method, {"finishing": str(error)}) from None
        record = self.session.stand_ins.with_upstream_looks(record)
        self.record = record if self.is_trial else self._keep(attempt, record)

    def _keep(self, attempt: Attempt, record: Record) -> Record:
        """Publish the attempt, unless it asked an outside source and got what an earlier job has."""
        scheduler, twin = self._scheduler, None
        if record.always_run and not self._request["force_build"]:
            twin = scheduler.twin_of(record, self.plan, self.session)
        if twin:
            record, self.confirmed = twin, True
        else:
            self._hold_all_it_needs(record)
            scheduler.publisher.publish(attempt, record)
        if record.always_run:
            write_note(scheduler.database, record.key, record.id)
        return record

    def _hold_all_it_needs(self, record: Record) -> None:
        """A method can open a dataset by its id, which gc has no way to know about until now."""
        jobs, objects = reached_by(self._store, record)
        self._scheduler.hold(self.session, [*jobs, *objects])
        for job in jobs:
            if job not in self._store.running and not self._store.has_job(job):
                raise BuildError(f"{job} was removed while {record.method} was using it. Pass it as an input.")

    def _start_worker(self, attempt: Attempt) -> Process:
        return self._scheduler.workers.start(self.session.outfit(self.plan.code, self.plan.declared))

    def _run_worker(self, attempt: Attempt) -> Message:
        worker = self._start_worker(attempt)
        with self._worker_lock:
            self._worker = worker
            if self.cancelled:
                worker.kill()
        outcome = code = None
        try:
            outcome = self._converse(worker, attempt)
        except Hangup:
            pass
        finally:
            with self._worker_lock:
                self._worker = None
            code = worker.end(wait=not (outcome and outcome.get("alone")))
        if outcome is None and self.cancelled:
            raise BuildError(f"{self.plan.method} was aborted.")
        stage = self._activity.get(None, {}).get("stage", "import")
        return outcome or {"op": "failed", "stage": stage, "text": describe_exit(code)}

    def _task(self, attempt: Attempt) -> Message:
        return self.session.task(self.plan.code) | {
            "attempt": [attempt.workdir, attempt.job, attempt.name],
            "setups": [plain_fields(run.setup) for run in self.lineage if run.setup],
            "concurrency": self._request["concurrency"],
            "stand_ins": dict(self.session.stand_ins.moved),
            "imports_packages": bool(self.plan.code.installed),
            "dates": self.plan.code.dates,
            "arguments": self.plan.real_arguments,
            "secrets": list(self.plan.secrets),
        }

    def _converse(self, worker: Process, attempt: Attempt) -> Message:
        channel = worker.channel
        channel.send(self._task(attempt))
        while (message := channel.receive())["op"] not in ("done", "failed"):
            if message["op"] == "activity":
                self._note_activity(message)
            else:
                channel.answer(lambda: self._answer(message, worker, attempt))
        return message

    def _note_activity(self, message: Message) -> None:
        activity = self._activity | {message["slice"]: message}
        self._activity = {key: value for key, value in activity.items() if not value.get("ended")}

    def _answer(self, message: Message, worker: Process, attempt: Attempt) -> Any:
        if message["op"] == "digest":
            return digest_file(message["path"], self._scheduler.planner.caches)[0]
        if message["op"] == "memo":
            value = self._find_memo(message["key"])
            self._memos[message["key"]] = value is None
            return value
        if message["op"] == "note":
            if "value" in message:
                write_note(self._scheduler.database, message["key"], message["value"])
            return read_note(self._scheduler.database, message["key"])
        # The subjob may read datasets that this job has finished.
        with self._scheduler.collecting:
            self.session.held.update(name.partition(".")[0] for name in promote_objects(attempt))
        request = message | {"workdir": message["workdir"] or attempt.job.rpartition("-")[0]}
        answer = self._scheduler.build(request, self.session, worker.channel, parent=self)
        self.subjobs.setdefault(answer["job"], answer["made"])
        return answer

    def _find_memo(self, key: Digest) -> str | None:
        if self._request["force_build"]:
            return None
        for job in index.jobs_with_memo(self._scheduler.database, key):
            self._scheduler.hold(self.session, [job])
            if self._store.is_reusable(job) and key in (memos := self._memos_of_job(job)):
                return json.dumps(memos[key])
        return None
