"""The helper process that forks workers. It imports libraries once, and opens nothing.

Requests are Channel messages. Each reply is one 8-byte number, and a new worker's socket rides along with it.
"""

import gc
import importlib
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from types import ModuleType

from accel.base.channel import Channel, Hangup
from accel.datasets.porting import refuse_bytes_comparisons
from accel.runtime import worker
from accel.runtime.forking import REPLY_SIZE, fork


def main() -> None:
    daemon = Channel(socket.socket(fileno=int(sys.argv[1])))
    os.register_at_fork(after_in_child=daemon.close)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    refuse_bytes_comparisons()
    # Much sets something up on its first call, which every worker would otherwise repeat.
    tempfile.gettempdir()
    workers: set[int] = set()
    try:
        while True:
            request = daemon.receive()
            if "end" in request:
                workers.remove(request["end"])
                code = _end(request["end"])
                if request["reply"]:
                    daemon.socket.sendall(_reply(code))
                continue
            _preload(request["preload"])
            pid, connection = fork(worker.serve, own_group=True)
            workers.add(pid)
            with connection:
                socket.send_fds(daemon.socket, [_reply(pid)], [connection.fileno()])
    except (Hangup, ConnectionError):
        pass
    finally:
        # The daemon is gone, perhaps killed. Its jobs must not outlive it.
        for pid in workers:
            _end(pid)
    os._exit(0)


def _preload(modules: list[str]) -> None:
    had_random = "numpy.random" in sys.modules
    for module in modules:
        # The job that needs a broken module will report it.
        with suppress(Exception):
            importlib.import_module(module)
    if modules and (arrow := sys.modules.get("pyarrow")):
        # Its first conversion looks pandas over.
        with suppress(Exception):
            arrow.array([0])
    if not had_random and (random := sys.modules.get("numpy.random")):
        _seed_in_each_fork(random)
    # Frozen objects are never visited by a worker's collector, so their pages stay shared.
    gc.freeze()


def _seed_in_each_fork(random: ModuleType) -> None:
    """Each job and slice draws numbers of its own, as if it had imported numpy, until a method seeds or draws."""

    def state() -> tuple[bytes, int]:
        found = random.get_state(legacy=False)["state"]
        return bytes(found.get("key", b"")), found.get("pos", 0)

    untouched = state()

    def seed_if_untouched() -> None:
        nonlocal untouched
        if state() == untouched:
            random.seed()
            untouched = state()

    os.register_at_fork(after_in_child=seed_if_untouched)


def _end(pid: int) -> int:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _reply(number: int) -> bytes:
    return number.to_bytes(REPLY_SIZE, "big", signed=True)


if __name__ == "__main__":
    main()
