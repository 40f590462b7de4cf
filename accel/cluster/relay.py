"""The Dask task: it starts a fresh worker process, and relays that process's channel through two Dask queues.

Dask logs a task's name and arguments, so those hold nothing of the job. What does, secrets included, goes through
the queues, in a wrapper that the scheduler does not open.

A ticket is an empty file in the workdir. Finding it shows that the folder is shared. Only one task can take it, so
Dask's own second run of a task starts nothing. And the process lives only as long as the taken ticket is there.
"""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from distributed import Client, Queue, get_client, get_worker, secede
from distributed.protocol import to_serialize

from accel.base.channel import Message
from accel.cluster.likeness import differences, inventory
from accel.identity.installation import installation_stamp
from accel.runtime.workers import POLL_SECONDS, Outfit, Worker, Workers

TAKEN = ".taken"
# Besides bytes, a queue carries None for their end, and this: the job waits for others, which need its place.
STEP_ASIDE = "step aside"

_starting = threading.Lock()


@contextmanager
def queues(name: str, client: Client) -> Iterator[tuple[Queue, Queue]]:
    """The one to the process, and the one from it."""
    down, up = (Queue(f"{name}-{way}", client) for way in ("down", "up"))
    try:
        yield down, up
    finally:
        with suppress(Exception):
            down.close()
            up.close()


def put(queue: Queue, item: Any) -> None:
    """A broken connection shows where the queue is read, and Dask has many exceptions for it."""
    with suppress(Exception):
        queue.put(item)


def send_all(connection: socket.socket, queue: Queue) -> None:
    with suppress(OSError):
        while data := connection.recv(1 << 20):
            put(queue, to_serialize(data))
    put(queue, None)


def receive_all(queue: Queue, connection: socket.socket, step_aside: Callable[[], None] = lambda: None) -> bool:
    """False if the connection to the scheduler broke."""
    try:
        while (item := queue.get()) is not None:
            if item == STEP_ASIDE:
                step_aside()
            else:
                with suppress(OSError):
                    connection.sendall(item)
    except Exception:
        return False
    return True


def attend(name: str, ticket: str, expected: Message, outfit: Outfit) -> Message:
    """Returns the process's exit "code", or why the job was "refused", or neither if the process was lost.

    Once it has run, there are also the Dask worker's "address" and "packages".
    """
    host = get_worker()
    if problem := next(differences(expected), None):
        return {"refused": f"The Dask worker {host.address} {problem}"}
    try:
        os.rename(ticket, ticket + TAKEN)
    except OSError as error:
        if os.path.exists(ticket + TAKEN):
            return {}
        problem = f"cannot write to {os.path.dirname(ticket)}: {error.strerror}."
        return {"refused": f"The Dask worker {host.address} {problem} It must share that folder with the daemon."}

    def is_wanted() -> bool:
        # Dask cancels the task when the daemon dies, but cannot stop it.
        task = host.state.tasks.get(name)
        return bool(task) and task.state in ("executing", "long-running") and os.path.exists(ticket + TAKEN)

    with _starting:
        workers = _workers(stamp := installation_stamp())
        machine = {"address": host.address, "packages": inventory(stamp)}
    with queues(name, get_client()) as (down, up):
        return _relay(workers.start(outfit), down, up, is_wanted) | machine


@lru_cache(maxsize=1)
def _workers(stamp: str) -> Workers:
    """New launchers after any installation, since the old ones have imported what it replaced."""
    return Workers()


def _relay(worker: Worker, down: Queue, up: Queue, is_wanted: Callable[[], bool]) -> Message:
    over, abandoned = threading.Event(), threading.Event()

    def watch() -> None:
        while not over.wait(POLL_SECONDS):
            if not is_wanted():
                abandoned.set()
                worker.kill()
                put(down, None)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    sender = threading.Thread(target=send_all, args=(worker.channel.socket, up), daemon=True)
    watcher.start()
    sender.start()
    is_whole = receive_all(down, worker.channel.socket, secede)
    over.set()
    watcher.join()
    with suppress(OSError):
        worker.channel.socket.shutdown(socket.SHUT_RDWR)
    code = worker.end(wait=True)
    sender.join()
    return {"code": code} if is_whole and not abandoned.is_set() else {}
