"""The daemon's side of the launchers: getting a worker process, and ending it."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from accel.base.channel import Channel, Hangup
from accel.base.errors import ServerError
from accel.base.parallel import core_count
from accel.identity.code import Code
from accel.identity.installation import is_standard

REPLY_SIZE = 8
PLAIN, ARROW_ONLY, LIBRARIES = "plain", "arrow", "libraries"

# A method's first call in a build takes two in a row: one to load it, and one to run it.
_SPARES = 2
_LAUNCHER_ENVIRONMENT = {
    # Sets then iterate in the same order in every run, and so pickle to the same bytes.
    "PYTHONHASHSEED": "0",
    # Arrow's allocator would hand back, in mid-job, memory that the next part needs again.
    "MIMALLOC_PURGE_DELAY": "5000",
    # So would glibc's, after each batch that numpy works on.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
    # Each job and slice starts with no memory, and clearing huge pages costs it more than the faults that they save.
    "MIMALLOC_ALLOW_THP": "0",
}
_DATA_MODULES = ("accel.datasets.iterating", "accel.datasets.streaming", "accel.runtime.writer", "pyarrow.parquet")
# Libraries that are slow to import and known to work in a process forked after importing them.
_FORK_SAFE = frozenset({"duckdb", "matplotlib", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn"})
_STANDARD_LIBRARIES = frozenset({"duckdb", "numpy", "pyarrow"})
_WITHOUT_PANDAS = _STANDARD_LIBRARIES | {"polars"}


class Process(Protocol):
    """What runs a job: a Worker, or one on another machine."""

    @property
    def channel(self) -> Channel: ...

    def kill(self) -> None: ...

    def end(self, *, wait: bool) -> int | None: ...


@dataclass(frozen=True)
class Worker:
    pid: int
    channel: Channel
    launcher: "_Launcher"

    def kill(self) -> None:
        """Its slices and subprocesses too. The pid stays ours until `end`."""
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)

    def end(self, *, wait: bool, spares: int = _SPARES) -> int | None:
        """With `wait`, returns once the process is gone, with its exit code if that is known."""
        self.kill()
        self.channel.close()
        return self.launcher.end(self.pid, wait=wait, spares=spares)

    def rest(self) -> None:
        """Instead of `end`, for one that can take another standard job."""
        if not self.launcher.keep(self):
            self.end(wait=False)


class Workers:
    """The less a launcher has imported, the quicker it starts and forks, so each method gets the least it needs."""

    def __init__(self) -> None:
        self._launchers: dict[str, _Launcher] = {}
        self._lock = threading.Lock()

    def start(self, code: Code, *, may_be_used: bool = False) -> Worker:
        return self.start_in(*launcher_for(code), may_be_used=may_be_used)

    def start_in(self, name: str, preload: list[str], *, may_be_used: bool = False) -> Worker:
        for _ in range(2):
            with self._lock:
                launcher = self._launchers.get(name)
                if launcher is None or launcher.is_dead:
                    launcher = self._launchers[name] = _Launcher(name.split()[0])
            with suppress(Hangup):
                return launcher.start(preload, may_be_used=may_be_used)
        raise ServerError("Could not start a process for the job. The daemon's log, beside urd, may say why.")


def launcher_for(code: Code) -> tuple[str, list[str]]:
    """The launcher's name, which starts with its kind, and the modules that it should have imported."""
    if is_standard(code.module):
        return ARROW_ONLY, [*_DATA_MODULES, code.module]
    libraries = sorted(code.installed & _FORK_SAFE)
    if not libraries and not code.mentions(b"ataset"):
        return PLAIN, []
    name = ARROW_ONLY if code.installed <= _WITHOUT_PANDAS else LIBRARIES
    if code.imports_by_name or not code.installed <= _STANDARD_LIBRARIES:
        # What is loaded already can count among a job's packages, so that must not depend on which jobs ran before.
        name += f" for {libraries}"
    if "pyarrow" in libraries or code.mentions(b"group_by"):
        # Each slice would otherwise import it at its first group_by or join.
        libraries.append("pyarrow.acero")
    return name, [*_DATA_MODULES, *libraries]


class _Launcher:
    """Keeps workers forked ahead, so that a job does not wait for its fork."""

    def __init__(self, kind: str) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-b", "-m", "accel.runtime.launcher", str(theirs.fileno()), kind],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                env=os.environ | _LAUNCHER_ENVIRONMENT,
            )
        self._channel = Channel(ours)
        self._lock = threading.Lock()
        self._loaded: set[str] = set()
        # Otherwise a spare is replaced when its job has ended, and no longer needs the cores.
        self._forks_cheaply = kind == PLAIN
        self._forking = 0
        self._spares: list[Worker] = []
        self._used: list[Worker] = []
        self.is_dead = False

    def start(self, preload: Iterable[str], *, may_be_used: bool) -> Worker:
        with self._lock:
            try:
                if missing := [module for module in preload if module not in self._loaded]:
                    while self._used or self._spares or self._forking:
                        self._discard(self._take(may_be_used=True))
                    self._loaded.update(missing)
                    self._order_spares(missing)
                while (worker := self._take(may_be_used=may_be_used)).channel.hung_up():
                    self._discard(worker)
                if self._forks_cheaply:
                    self._order_spares([])
                return worker
            except Hangup:
                self._give_up()
                raise

    def keep(self, worker: Worker) -> bool:
        with self._lock:
            if has_room := len(self._used) < core_count():
                self._used.append(worker)
            return has_room

    def end(self, pid: int, *, wait: bool, spares: int) -> int | None:
        with self._lock:
            try:
                self._order_spares([], spares)
                self._channel.send({"end": pid, "reply": wait})
                if wait:
                    while self._forking:
                        self._receive_spare()
                    return self._receive()[0]
            except Hangup:
                self._give_up()
        return None

    def _order_spares(self, preload: list[str], count: int = _SPARES) -> None:
        while len(self._spares) + self._forking < count:
            self._channel.send({"preload": preload})
            self._forking += 1

    def _take(self, *, may_be_used: bool) -> Worker:
        if may_be_used and self._used:
            return self._used.pop()
        if not self._spares:
            if not self._forking:
                self._order_spares([])
            self._receive_spare()
        return self._spares.pop(0)

    def _receive_spare(self) -> None:
        pid, descriptors = self._receive()
        self._forking -= 1
        self._spares.append(Worker(pid, Channel(socket.socket(fileno=descriptors[0])), self))

    def _discard(self, worker: Worker) -> None:
        worker.channel.close()
        self._channel.send({"end": worker.pid, "reply": False})

    def _receive(self) -> tuple[int, list[int]]:
        try:
            reply, descriptors, _, _ = socket.recv_fds(self._channel.socket, REPLY_SIZE, 1)
        except OSError:
            raise Hangup from None
        if len(reply) != REPLY_SIZE:
            raise Hangup
        return int.from_bytes(reply, "big", signed=True), descriptors

    def _give_up(self) -> None:
        self.is_dead = True
        self._channel.close()
        self._process.poll()
