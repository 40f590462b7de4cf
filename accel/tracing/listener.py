"""The process that hears from the kernel what jobs do with paths, and writes it in their journals.

It is the launcher's parent, because many systems let only an ancestor read a process's memory. A thread of the worker
would not do: native code opens files while it holds Python's lock.
"""

import json
import os
import re
import select
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress
from typing import Self

import msgpack

from accel.identity.installation import module_of_installed_file
from accel.identity.reads import EDITED, ENTRY, FILE, LISTING, MODULES, NAMED, PROBED, WROTE
from accel.tracing import seccomp
from accel.tracing.journal import IMPORTED, UNSEEN, Journal, Scope
from accel.tracing.seccomp import Act, Call

# A worker probes this path to say that the next folder which the thread lists is only searched for modules.
IMPORTING = "/dev/null/importing"
# Python's importer looks at a new folder so many times in a row, and then lists it.
_IMPORTERS_PROBES = 3
# A worker of spawn or joblib has no journal. It probes this, followed by an event as JSON.
_TELLING = "/dev/null/event "
# The process of a piecewise method's piece probes this, followed by the piece's number, and by nothing at its end.
PIECE = "/dev/null/piece "
_LONGEST_MESSAGE = 1 << 16


class Listener:
    """The launcher's and the workers' end."""

    def __init__(self, connection: socket.socket, installable: seccomp.Filter) -> None:
        self._connection = connection
        self._filter = installable

    @classmethod
    def split_off(cls, descriptor_to_close: int) -> Self | None:
        """Forks, and returns only in the child. None where the kernel cannot be asked."""
        if not seccomp.IS_SUPPORTED:
            return None
        installable = seccomp.Filter()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if launcher := os.fork():
            try:
                os.close(descriptor_to_close)
                ours.close()
                # A job's background process stays a descendant, and so readable.
                installable.adopt_orphans()
                signal.signal(signal.SIGCHLD, signal.SIG_IGN)
                _serve(theirs, launcher)
            finally:
                os._exit(0)
        theirs.close()
        # The daemon then starts another pair.
        installable.follow_parent(signal.SIGKILL)
        return cls(ours, installable) if ours.recv(1) == b"y" else None

    def attach(self, journal: Journal) -> bool:
        """From now on this process, and all that it starts, are heard. False if that cannot be had."""
        with self._connection:
            poll = select.poll()
            poll.register(self._connection, select.POLLHUP)
            message = msgpack.packb(journal.scope, unicode_errors="surrogatepass")
            if poll.poll(0) or (listener := self._filter.install()) is None:
                return False
            # Until this is sent, a call that names a path would wait for ever.
            try:
                descriptors = struct.pack("2i", listener, journal.descriptor)
                self._connection.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
            finally:
                os.close(listener)
        return True


def tell(what: str, name: str, detail: str | None = None) -> None:
    """From any process of a job that the kernel watches."""
    os.access(_TELLING + json.dumps([what, name, detail]), os.F_OK)


def _serve(workers: socket.socket, launcher: int) -> None:
    """Each job has a thread, so that a slow disk holds up only its own readers."""
    workers.send(b"y" if seccomp.can_read_memory(launcher) else b"n")
    command = _command_of(os.getpid())
    while (received := socket.recv_fds(workers, _LONGEST_MESSAGE, 2))[0]:
        threading.Thread(target=_follow_job, args=(command, received[0], received[1])).start()
    # What a job has left running in the background can open files for as long as it lives.
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()


def _follow_job(command: bytes, message: bytes, descriptors: list[int]) -> None:
    try:
        listener, log = descriptors
        scope = Scope(*msgpack.unpackb(message, unicode_errors="surrogatepass"))
        seccomp.listen(listener, _Hearing(Journal(log, scope), command).hear)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


class _Hearing:
    """`command` is the command line of a worker and its forks. A process with another is a program that was started."""

    def __init__(self, journal: Journal, command: bytes) -> None:
        self._jobs_journal = self._journal = journal
        self._command = command
        # By process.
        self._pieces_journals: dict[int, Journal] = {}
        # For each thread: the path that it has just probed and how often, and how the folder that it has opened counts.
        self._probes: dict[int, dict[str, int]] = {}
        self._searches: dict[int, tuple[str, str | None]] = {}

    def hear(self, call: Call) -> None:
        journal = self._journal = self._journal_of(call.thread)
        probes = self._probes.pop(call.thread, {})
        match call.act, call.paths:
            case Act.PROBE, [path] if path == PIECE:
                self._pieces_journals.pop(call.thread, None)
            case Act.PROBE, [path] if path.startswith(PIECE):
                self._pieces_journals[call.thread] = self._jobs_journal.for_piece(int(path.removeprefix(PIECE)))
            case Act.PROBE, [path] if path.startswith(_TELLING):
                journal.once(*json.loads(path.removeprefix(_TELLING)))
            case Act.PROBE, [path]:
                self._probes[call.thread] = {path: probes.get(path, 0) + 1}
                self._probed(call.thread, path)
            case Act.OPEN, [path]:
                self._opened(call, path, probes)
            case Act.LIST, [path]:
                searched, kind = self._searches.get(call.thread, (None, None))
                if kind := kind if path == searched else LISTING:
                    journal.note(kind, path)
            case Act.RUN, [path]:
                journal.note(NAMED, path)
            case Act.WRITE, [path]:
                journal.note(WROTE, path)
            case Act.REMOVE, [path]:
                journal.note(EDITED, path)
            case Act.MAKE_FOLDER, [path]:
                journal.makes_folder(path, call.flags)
            case Act.RENAME, [source, target]:
                journal.renames(source, target)
            case Act.LINK | Act.SYMLINK, [target, link]:
                journal.links(target, link, symbolic=call.act is Act.SYMLINK)
            case _:
                journal.once(UNSEEN, "")

    def _journal_of(self, thread: int) -> Journal:
        """A piece's also has what its threads and descendants read. What is in the job's counts for every piece."""
        with suppress(OSError, ValueError):
            while self._pieces_journals and thread not in (0, os.getpid(), *self._pieces_journals):
                with open(f"/proc/{thread}/status", "rb", buffering=0) as file:
                    process, parent = map(int, re.findall(rb"\n(?:Tgid|PPid):\s*(\d+)", file.read()))
                thread = parent if process == thread else process
        return self._pieces_journals.get(thread, self._jobs_journal)

    def _probed(self, thread: int, path: str) -> None:
        # The importer tries each suffix of a package's first module. The one that it finds is read, or in the key.
        if "/__init__." not in path and self._journal.note(ENTRY, path) and self._is_program(thread):
            self._journal.note(PROBED, path)

    def _opened(self, call: Call, path: str, probes: dict[str, int]) -> None:
        journal, thread = self._journal, call.thread
        self._searches.pop(thread, None)
        if call.flags & (os.O_DIRECTORY | os.O_PATH):
            if IMPORTING in probes:
                self._searches[thread] = os.path.realpath(path), MODULES if self._is_program(thread) else None
            elif probes.get(path) == _IMPORTERS_PROBES and self._is_importing(thread, path):
                self._searches[thread] = os.path.realpath(path), MODULES
            journal.note(ENTRY, path)
        elif module := module_of_installed_file(path):
            if not journal.has(IMPORTED, module) and self._is_program(thread):
                journal.once(IMPORTED, module)
        elif path.endswith(".pyc") and "/__pycache__/" in path:
            # Another Python takes a module's bytecode for its source.
            folder, _, name = path.rpartition("/__pycache__/")
            journal.note(FILE, f"{folder}/{name.partition('.')[0]}.py")
        else:
            journal.opens(path, call.flags)

    def _is_program(self, thread: int) -> bool:
        return _command_of(thread) != self._command

    def _is_importing(self, thread: int, folder: str) -> bool:
        """Another Python cannot say so, as a worker does. Where in doubt, all the folder's names count."""
        with suppress(OSError):
            if self._is_program(thread) and "python" in os.path.basename(os.readlink(f"/proc/{thread}/exe")):
                is_searched = folder in (self._journal.scope.root, *sys.path)
                return is_searched or any(name.endswith(".py") for name in os.listdir(folder))
        return False


def _command_of(thread: int) -> bytes:
    try:
        with open(f"/proc/{thread}/cmdline", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
