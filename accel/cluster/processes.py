"""The daemon's side of Dask: a worker process on some other machine, behind an ordinary channel."""

import os
import socket
import threading
from contextlib import ExitStack, suppress

import dask.config
from distributed import Client

from accel.base.channel import Channel, Message
from accel.base.errors import ServerError
from accel.cluster import relay
from accel.cluster.likeness import package_differences
from accel.identity.installation import Versions
from accel.runtime.workers import Outfit
from accel.store.staging import Attempt

_CONNECT_SECONDS = 4
_STOP_SECONDS = 5


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Client | None = None
        self._lock = threading.Lock()
        dask.config.set({"distributed.comm.timeouts.connect": f"{_CONNECT_SECONDS}s"})

    def start(self, attempt: Attempt, expected: Message, outfit: Outfit) -> "RemoteWorker":
        ticket = f"{attempt.folder}.ticket-{os.urandom(8).hex()}"
        with open(ticket, "x"):
            pass
        try:
            return RemoteWorker(self._connected(), f"accel-{attempt.job}", ticket, expected, outfit)
        except Exception as error:
            os.unlink(ticket)
            raise ServerError(
                f"The Dask scheduler at {self._address} cannot be reached ({error}). "
                "Start it, or correct 'executor' in accel.toml."
            ) from None

    def _connected(self) -> Client:
        with self._lock:
            if self._client is None or self._client.status != "running":
                self._client = Client(self._address, timeout=_CONNECT_SECONDS, set_as_default=False, name="accel")
            return self._client


class RemoteWorker:
    """Like a Worker. After `end`, `is_lost` says that nobody saw the process end, so it may still be running."""

    def __init__(self, client: Client, label: str, ticket: str, expected: Message, outfit: Outfit) -> None:
        name = f"{label}-{ticket.rpartition('-')[2]}"
        self._ticket = ticket
        self._queues = ExitStack()
        self._down, self._up = self._queues.enter_context(relay.queues(name, client))
        self._task = client.submit(relay.attend, name, ticket, expected, outfit, key=name, pure=False)
        ours, self._theirs = socket.socketpair()
        self.channel = Channel(ours)
        self.is_lost = False
        self._has_stepped_aside = False
        self._outcome: Message = {}
        self._over = threading.Event()
        threading.Thread(target=self._relay, daemon=True).start()

    def step_aside(self) -> None:
        """Give the job's place on its Dask worker to others, which it is about to wait for."""
        if not self._has_stepped_aside:
            self._has_stepped_aside = True
            relay.put(self._down, relay.STEP_ASIDE)

    def kill(self) -> None:
        with suppress(OSError):
            self.channel.socket.shutdown(socket.SHUT_RDWR)

    def end(self, *, wait: bool) -> int | None:
        """Always waits, since the process must be gone before its folder is published. Raises ServerError."""
        self.kill()
        self.channel.close()
        try:
            os.unlink(self._ticket)
        except FileNotFoundError:
            self._over.wait(_STOP_SECONDS)
            self.is_lost = "code" not in self._outcome
            with suppress(FileNotFoundError):
                os.unlink(self._ticket + relay.TAKEN)
        else:
            # Nothing was started. If the task is over all the same, it was refused or the scheduler has gone.
            self.is_lost = self._over.is_set() and not self._outcome
        outcome = self._outcome
        with suppress(Exception):
            self._task.release()
        if "refused" in outcome:
            raise ServerError(outcome["refused"])
        return outcome.get("code")

    def require_packages(self, used: Versions) -> None:
        """Call it after `end`. Raises ServerError if the process had other versions."""
        if "packages" in self._outcome:
            for problem in package_differences(used, self._outcome["packages"]):
                raise ServerError(f"The Dask worker {self._outcome['address']} {problem}")

    def _relay(self) -> None:
        others = [
            threading.Thread(target=relay.send_all, args=(self._theirs, self._down), daemon=True),
            threading.Thread(target=self._await_task, daemon=True),
        ]
        with self._queues, self._theirs:
            for thread in others:
                thread.start()
            if not relay.receive_all(self._up, self._theirs):
                self._over.set()
            with suppress(OSError):
                self._theirs.shutdown(socket.SHUT_RDWR)
            for thread in others:
                thread.join()

    def _await_task(self) -> None:
        try:
            self._outcome = self._task.result()
        except BaseException as error:
            if self._task.status == "error" and os.path.exists(self._ticket):
                self._outcome = {
                    "refused": f"Dask could not start the job ({type(error).__name__}: {error}). "
                    "Install the daemon's version of Accel for the scheduler and every worker, and restart them."
                }
        self._over.set()
        relay.put(self._up, None)
