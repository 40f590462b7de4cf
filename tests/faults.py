"""Making any one write fail or stall, in this process and in those that it starts.

The processes count their writes together, in a mapped file that also says what is to happen at which.
"""

import builtins
import ctypes
import errno
import mmap
import os
import shutil  # noqa: F401 - on import it checks what os.unlink can do, so that must come before the wrapping
import time
from contextlib import contextmanager
from pathlib import Path

import lmdb

from accel.urd.transactions import IndexFile

FAIL_ONCE, KEEP_FAILING, DISK_FULL, STALL, STALL_JOB = range(1, 6)
ERRORS = {FAIL_ONCE: errno.EIO, KEEP_FAILING: errno.EIO, DISK_FULL: errno.ENOSPC}

_TAKE_SPACE = ("fsync", "mkdir", "rename", "link", "symlink")
_FREE_SPACE = ("unlink", "rmdir")


class Plan(ctypes.Structure):
    """`struck` is the process that met the fault."""

    _fields_ = tuple((name, ctypes.c_int) for name in ("fault", "at", "steps", "struck"))

    @contextmanager
    def armed(self, fault, at):
        self.at, self.steps, self.struck, self.fault = at, 0, 0, fault
        try:
            yield
        finally:
            self.fault = 0


def install_everywhere(folder, monkeypatch):
    path = folder / "plan"
    path.write_bytes(bytes(ctypes.sizeof(Plan)))
    # With a file's name, this code would be taken for the user's, and be shown in errors.
    code = f"{Path(__file__).read_text()}\ninstall({str(path)!r}, setattr)"
    (folder / "sitecustomize.py").write_text(f"exec(compile({code!r}, '<faults>', 'exec'))")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return install(path, monkeypatch.setattr)


def install(path, replace):
    with open(path, "r+b") as file:
        plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
    # Only jobs are forked without starting a new program.
    program, real_open, real_writing = os.getpid(), open, IndexFile.writing

    def step(target, *, takes_space=True):
        fault = plan.fault
        if not fault or (fault == DISK_FULL and not takes_space) or (fault == STALL_JOB and os.getpid() == program):
            return
        plan.steps += 1
        if plan.steps < plan.at or (plan.struck and fault not in (KEEP_FAILING, DISK_FULL)):
            return
        plan.struck = os.getpid()
        if code := ERRORS.get(fault):
            raise OSError(code, os.strerror(code), target)
        while plan.fault:
            time.sleep(0.001)

    def faulty(function, takes_space):
        def call(target, *arguments, **keywords):
            step(None if isinstance(target, int) else target, takes_space=takes_space)
            return function(target, *arguments, **keywords)

        return call

    def faulty_open(target, mode="r", *arguments, **keywords):
        """A write that fails leaves the file, empty."""
        file = real_open(target, mode, *arguments, **keywords)
        try:
            if set(mode) & set("wx") and target != os.devnull:
                step(None)
        except OSError:
            file.close()
            raise
        return file

    @contextmanager
    def faulty_writing(database):
        with real_writing(database) as transaction:
            yield transaction
            try:
                step(None)
            except OSError as error:
                raise lmdb.Error(f"mdb_txn_commit: {error.strerror}") from None

    for name in (*_TAKE_SPACE, *_FREE_SPACE):
        replace(os, name, faulty(getattr(os, name), name in _TAKE_SPACE))
    replace(builtins, "open", faulty_open)
    replace(IndexFile, "writing", faulty_writing)
    return plan
