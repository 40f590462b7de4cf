"""Running `analysis` once for each slice, in forked processes."""

import os
import selectors
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from accel.base.channel import Channel, Hangup, Message
from accel.datasets import pickles
from accel.runtime.dead_pools import polars_has_threads, report_stall
from accel.runtime.failure import describe_exit, describe_failure
from accel.runtime.forking import fork
from accel.runtime.output import captured, last_output
from accel.runtime.running_job import FinishedEarly, RunningJob
from accel.runtime.status import Activity


class StageFailed(Exception):
    """Its arguments are the stage and the text to show."""


@dataclass(frozen=True)
class _Slice:
    sliceno: int
    pid: int
    channel: Channel


def result_path(job: RunningJob, sliceno: int) -> str:
    return f"{job.scratch_folder()}/analysis-{sliceno}.pickle"


def run_slices(
    job: RunningJob,
    analysis: Callable[[int], Any],
    slicenos: Iterable[int],
    *,
    keep_results: bool,
    concurrency: int | None,
) -> dict[int, Message]:
    """Each slice's closing message. The first failure stops the other slices."""
    waiting = list(slicenos)
    outcomes: dict[int, Message] = {}
    run = partial(_run_slice, job, analysis, keep_result=keep_results, may_stall=polars_has_threads())
    with selectors.DefaultSelector() as selector:
        try:
            while waiting or selector.get_map():
                while waiting and len(selector.get_map()) < (concurrency or job.store.slices):
                    sliceno = waiting.pop(0)
                    pid, connection = fork(partial(run, sliceno))
                    selector.register(connection, selectors.EVENT_READ, _Slice(sliceno, pid, Channel(connection)))
                for key, _ in selector.select():
                    if outcome := _listen(job, key.data):
                        selector.unregister(key.fileobj)
                        key.data.channel.close()
                        outcomes[key.data.sliceno] = _checked(job, key.data, outcome)
        finally:
            for key in selector.get_map().values():
                os.kill(key.data.pid, signal.SIGKILL)
                os.waitpid(key.data.pid, 0)
    return outcomes


def _listen(job: RunningJob, running: _Slice) -> Message | None:
    """Pass on the slice's status, and return its closing message once that has come."""
    try:
        running.channel.fill()
    except Hangup:
        return {"op": "failed", "text": describe_exit(os.waitstatus_to_exitcode(os.waitpid(running.pid, 0)[1]))}
    while message := running.channel.buffered():
        if message["op"] != "activity":
            return message
        job.daemon.send(message)
    return None


def _checked(job: RunningJob, running: _Slice, outcome: Message) -> Message:
    if outcome["op"] == "failed":
        text = last_output(job.attempt.folder, running.sliceno) + outcome["text"]
        raise StageFailed(f"analysis({running.sliceno})", text)
    job.daemon.send({"op": "activity", "stage": f"analysis({running.sliceno})", "ended": True})
    return outcome


def _run_slice(
    job: RunningJob,
    analysis: Callable[[int], Any],
    sliceno: int,
    parent: Channel,
    *,
    keep_result: bool,
    may_stall: bool,
) -> None:
    started = time.monotonic()
    job.sliceno = sliceno
    job.activity = Activity(parent.send, f"analysis({sliceno})")
    job.activity.enter(f"analysis({sliceno})")
    job.writers.enter_slice(sliceno)
    if may_stall:
        report_stall(lambda text: parent.send({"op": "failed", "text": text}))
    early = False
    try:
        with captured(job.attempt.folder, sliceno):
            try:
                result = analysis(sliceno)
            except FinishedEarly:
                early, result = True, None
            writers = job.writers.handover()
            if keep_result:
                with open(result_path(job, sliceno), "wb") as file:
                    pickles.dump(result, file)
    except BaseException as error:
        parent.send({"op": "failed", "text": describe_failure(error)})
    else:
        handover = {"files": job.own_files.handover(), "writers": writers}
        parent.send({"op": "done", "early": early, "seconds": time.monotonic() - started, **handover})
