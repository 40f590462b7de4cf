"""Capturing what a job prints, stage by stage and slice by slice."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from accel.identity.credentials import hide_in_text, knows_secrets
from accel.runtime.forking import flush_open_files
from accel.store.record import OUTPUT_PREFIX

_SHOWN_ON_FAILURE = 4000


@contextmanager
def captured(folder: str, label: str | int) -> Iterator[None]:
    """Works on the descriptors, so that native code and subprocesses are captured too."""
    path = f"{folder}/{OUTPUT_PREFIX}{label}"
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    try:
        yield
        flush_open_files()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        if not os.fstat(descriptor).st_size:
            os.unlink(path)
        elif knows_secrets():
            _hide_secrets(path)
        os.close(descriptor)


def _hide_secrets(path: str) -> None:
    with (
        open(path, encoding="utf-8", errors="surrogateescape", newline="") as printed,
        open(f"{path}.partial", "w", encoding="utf-8", errors="surrogateescape", newline="") as kept,
    ):
        kept.writelines(map(hide_in_text, printed))
    os.replace(f"{path}.partial", path)


def last_output(folder: str, label: str | int) -> str:
    """The end of what a stage printed, to show with its failure: a failed job's directory is not kept."""
    try:
        with open(f"{folder}/{OUTPUT_PREFIX}{label}", "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _SHOWN_ON_FAILURE))
            return file.read().decode(errors="replace").rstrip("\n") + "\n"
    except FileNotFoundError:
        return ""
