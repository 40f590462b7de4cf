"""Linux's seccomp user notification: each call that names a path waits until a listener has heard of it.

The filter passes to threads and child processes, and cannot be removed. Once its listener is closed, those calls fail
with ENOSYS, so nothing is read unheard. See seccomp_unotify(2).
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple


class Act(Enum):
    OPEN = auto()
    # As OPEN, with the flags at the start of a structure.
    OPEN_HOW = auto()
    RUN = auto()
    PROBE = auto()
    LIST = auto()
    WRITE = auto()
    MAKE_FOLDER = auto()
    REMOVE = auto()
    RENAME = auto()
    LINK = auto()
    SYMLINK = auto()
    # Files are opened without a further call, or the call is of another architecture.
    HIDE = auto()
    HANDLE_SIGNAL = auto()


class _Syscall(NamedTuple):
    """`shape` has a letter for each argument: a path, the descriptor that the next path starts from, flags, or none."""

    act: Act
    shape: str
    x86_64: int
    aarch64: int | None = None


_SYSCALLS = {
    "open": _Syscall(Act.OPEN, "pf", 2),
    "openat": _Syscall(Act.OPEN, "dpf", 257, 56),
    "openat2": _Syscall(Act.OPEN_HOW, "dpf", 437, 437),
    "execve": _Syscall(Act.RUN, "p", 59, 221),
    "execveat": _Syscall(Act.RUN, "dp", 322, 281),
    "stat": _Syscall(Act.PROBE, "p", 4),
    "lstat": _Syscall(Act.PROBE, "p", 6),
    "newfstatat": _Syscall(Act.PROBE, "dp-f", 262, 79),
    "statx": _Syscall(Act.PROBE, "dpf", 332, 291),
    "access": _Syscall(Act.PROBE, "p", 21),
    "faccessat": _Syscall(Act.PROBE, "dp", 269, 48),
    "faccessat2": _Syscall(Act.PROBE, "dp", 439, 439),
    "readlink": _Syscall(Act.PROBE, "p", 89),
    "readlinkat": _Syscall(Act.PROBE, "dp", 267, 78),
    "chdir": _Syscall(Act.PROBE, "p", 80, 49),
    "getdents": _Syscall(Act.LIST, "d", 78),
    "getdents64": _Syscall(Act.LIST, "d", 217, 61),
    "creat": _Syscall(Act.WRITE, "p", 85),
    "truncate": _Syscall(Act.WRITE, "p", 76, 45),
    "mknod": _Syscall(Act.WRITE, "p", 133),
    "mknodat": _Syscall(Act.WRITE, "dp", 259, 33),
    "mkdir": _Syscall(Act.MAKE_FOLDER, "pf", 83),
    "mkdirat": _Syscall(Act.MAKE_FOLDER, "dpf", 258, 34),
    "rmdir": _Syscall(Act.REMOVE, "p", 84),
    "unlink": _Syscall(Act.REMOVE, "p", 87),
    "unlinkat": _Syscall(Act.REMOVE, "dp", 263, 35),
    "rename": _Syscall(Act.RENAME, "pp", 82),
    "renameat": _Syscall(Act.RENAME, "dpdp", 264, 38),
    "renameat2": _Syscall(Act.RENAME, "dpdp", 316, 276),
    "link": _Syscall(Act.LINK, "pp", 86),
    "linkat": _Syscall(Act.LINK, "dpdp", 265, 37),
    "symlink": _Syscall(Act.SYMLINK, "pp", 88),
    "symlinkat": _Syscall(Act.SYMLINK, "pdp", 266, 36),
    "io_uring_setup": _Syscall(Act.HIDE, "", 425, 425),
    "rt_sigaction": _Syscall(Act.HANDLE_SIGNAL, "", 13, 134),
}
# For each machine, its name in a filter and the number of seccomp().
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
_MACHINE = os.uname().machine
IS_SUPPORTED = sys.platform == "linux" and _MACHINE in _MACHINES and sys.maxsize > 1 << 32
_ARCHITECTURE, _SECCOMP = _MACHINES.get(_MACHINE, (0, 0))

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_MODE_FILTER = 1
# TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH. Linux 5.7 brought the last, and has all else that is used here.
_FILTER_FLAGS = 1 | 4 | 8 | 16
# From Linux 5.19: a signal does not interrupt a call that the listener has taken up.
_WAIT_KILLABLE_RECV = 32
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_NOTIFICATION, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_LONGEST_PATH = 4096
_SIGCHLD, _SA_RESTART, _SIG_IGN = 17, 0x10000000, 1
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38


def filter_program(machine: str) -> bytes:
    """Classic BPF. A step is an operation, its operand, and how many steps to skip if it holds and if it does not."""
    notify, allow = (_RETURN, _NOTIFY, 0, 0), (_RETURN, _ALLOW, 0, 0)
    steps = [(_LOAD, 4, 0, 0), (_JUMP_IF_EQUAL, _MACHINES[machine][0], 1, 0), notify, (_LOAD, 0, 0, 0)]
    for number, call in _by_number(machine).items():
        verdict = [notify]
        if call.act is Act.PROBE and "f" in call.shape:
            # This is how the C library spells fstat.
            flags = 16 + 8 * call.shape.index("f")
            verdict = [(_LOAD, flags, 0, 0), (_JUMP_IF_ANY, _AT_EMPTY_PATH, 0, 1), allow, notify]
        elif call.act is Act.HANDLE_SIGNAL:
            verdict = [(_LOAD, 16, 0, 0), (_JUMP_IF_EQUAL, _SIGCHLD, 1, 0), allow, notify]
        steps += [(_JUMP_IF_EQUAL, number, 0, len(verdict)), *verdict]
    return b"".join(struct.pack("=HBBI", code, yes, no, operand) for code, operand, yes, no in [*steps, allow])


def _by_number(machine: str) -> dict[int, _Syscall]:
    return {number: call for call in _SYSCALLS.values() if (number := getattr(call, machine)) is not None}


class Filter:
    """Made once, ahead of the processes that install it."""

    def __init__(self) -> None:
        self._steps = ctypes.create_string_buffer(steps := filter_program(_MACHINE))
        self._program = struct.pack("HP", len(steps) // 8, ctypes.addressof(self._steps))
        library = ctypes.CDLL(None)
        self._prctl, self._syscall = library.prctl, library.syscall
        self._prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
        self._syscall.argtypes = [*[ctypes.c_long] * 3, ctypes.c_char_p]

    def install(self) -> int | None:
        """The listener's descriptor, or None if the kernel or a sandbox refuses."""
        self._prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        for flags in (_FILTER_FLAGS | _WAIT_KILLABLE_RECV, _FILTER_FLAGS):
            if (listener := self._syscall(_SECCOMP, _SET_MODE_FILTER, flags, self._program)) >= 0:
                return int(listener)
        return None

    def adopt_orphans(self) -> None:
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def follow_parent(self, signal: int) -> None:
        """This process gets the signal when its parent dies."""
        self._prctl(_PR_SET_PDEATHSIG, signal, 0, 0, 0)


class Call(NamedTuple):
    """The paths are absolute, but for a symbolic link's target."""

    thread: int
    act: Act
    paths: list[str]
    flags: int = 0


def listen(listener: int, hear: Callable[[Call], None]) -> None:
    """Until the filter's last process is gone. Each call goes on when `hear` returns."""
    syscalls = _by_number(_MACHINE)
    # Not SYNC_WAKE_UP: it answers sooner, but draws all of a job's slices onto the listener's core.
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    while poll.poll()[0][1] != select.POLLHUP:
        # The caller may be interrupted or killed at any moment.
        with suppress(FileNotFoundError, ProcessLookupError, InterruptedError):
            fcntl.ioctl(listener, _RECEIVE, received := bytearray(_NOTIFICATION.size))
            ticket, thread, _, number, architecture, _, *arguments = _NOTIFICATION.unpack(received)
            try:
                syscall = syscalls[number] if architecture == _ARCHITECTURE else None
                if syscall and syscall.act is Act.HANDLE_SIGNAL:
                    _let_calls_restart(thread, arguments[1])
                elif call := _decoded(thread, syscall, arguments):
                    hear(call)
            finally:
                fcntl.ioctl(listener, _SEND, _RESPONSE.pack(ticket, 0, 0, _CONTINUE))


def can_read_memory(process: int) -> bool:
    try:
        os.close(os.open(f"/proc/{process}/mem", os.O_RDONLY))
    except OSError:
        return False
    return True


def _let_calls_restart(thread: int, address: int) -> None:
    """Add SA_RESTART to the handler for SIGCHLD that the thread is about to set.

    A signal can interrupt a call that waits for the listener, which no program expects of `stat`. In dash, a
    background command that ended at that moment would make `test -e` say no.
    """
    with suppress(OSError, OverflowError, struct.error), open(f"/proc/{thread}/mem", "r+b", buffering=0) as memory:
        handler, flags = struct.unpack("=QQ", os.pread(memory.fileno(), 16, address))
        if handler > _SIG_IGN and not flags & _SA_RESTART:
            os.pwrite(memory.fileno(), struct.pack("=Q", flags | _SA_RESTART), address + 8)


def _decoded(thread: int, syscall: _Syscall | None, arguments: list[int]) -> Call | None:
    """None for a call that is about to fail, on a bad address or descriptor."""
    if syscall is None:
        return Call(thread, Act.HIDE, [])
    act, flags, start = syscall.act, 0, _AT_FDCWD
    paths: list[str] = []
    try:
        for letter, argument in zip(syscall.shape, arguments, strict=False):
            if letter == "d":
                start = ctypes.c_int(argument).value
            elif letter == "f":
                flags = int.from_bytes(_memory(thread, argument, 8), "little") if act is Act.OPEN_HOW else argument
            elif letter == "p":
                path = os.fsdecode(_memory(thread, argument, _LONGEST_PATH).partition(b"\0")[0])
                is_whole = path.startswith("/") or (act is Act.SYMLINK and not paths)
                paths.append(path if is_whole else os.path.join(_place_of(thread, start), path))
        return Call(thread, Act.OPEN if act is Act.OPEN_HOW else act, paths or [_place_of(thread, start)], flags)
    except OverflowError:
        return None
    except OSError as error:
        # A process may close itself to others, as those that hold keys do.
        return None if error.errno in (errno.ENOENT, errno.ESRCH, errno.EIO) else Call(thread, Act.HIDE, [])


def _memory(thread: int, address: int, size: int) -> bytes:
    """Fewer bytes, if the mapping ends."""
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _place_of(thread: int, descriptor: int) -> str:
    return os.readlink(f"/proc/{thread}/cwd" if descriptor == _AT_FDCWD else f"/proc/{thread}/fd/{descriptor}")
