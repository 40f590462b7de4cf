"""Every fork in Accel is made here."""

import ctypes
import gc
import io
import os
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from accel.base.channel import Channel, Hangup

# The bytes of the number with which a launcher answers.
REPLY_SIZE = 8

_flush_c_files = ctypes.CDLL(None).fflush


def fork(run: Callable[[Channel], None], *, own_group: bool = False) -> tuple[int, socket.socket]:
    """Run `run` in a child process. Returns its pid and the other end of its channel."""
    ours, theirs = socket.socketpair()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if own_group:
        # Both sides do it, so that the group exists whichever runs first.
        with suppress(OSError):
            os.setpgid(pid, pid)
    if pid:
        theirs.close()
        return pid, ours
    code = 1
    try:
        ours.close()
        # A grandchild that held this socket open would hide the child's death.
        os.register_at_fork(after_in_child=theirs.close)
        run(Channel(theirs))
        code = 0
    except Hangup:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        # Whoever waited for our last message goes first: freeing a large process takes milliseconds.
        os.sched_yield()
        # A normal exit would run the parent's clean-up, and DuckDB crashes in it.
        os._exit(code)


def flush_open_files() -> None:
    """Write out what unclosed files still buffer: os._exit would drop it, and a fork would write it twice."""
    flush_streams(*living(io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))


def flush_streams(*others: IO[Any]) -> None:
    for file in (sys.stdout, sys.stderr, *others):
        with suppress(ValueError):
            file.flush()
    _flush_c_files(None)


def living(*kinds: type) -> list[Any]:
    """The objects of these classes that the job has made. Those of its launcher are frozen, and not among them."""
    objects = gc.get_objects() if kinds else []
    # Not issubclass: an abstract class would ask all its subclasses about each type.
    bases = set(kinds)
    wanted = {kind for kind in set(map(type, objects)) if not bases.isdisjoint(kind.__mro__)}
    return [item for item in objects if type(item) in wanted] if wanted else []
