"""Every write that must survive a power cut goes through here."""

import os
from collections.abc import Iterable


def write_file(path: str, data: bytes | memoryview) -> None:
    """Write and sync a file that nobody reads yet."""
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def place_file(path: str, data: bytes | memoryview) -> None:
    """Like `write_file`, but others see the file whole or not at all. The caller syncs the folder."""
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    write_file(partial, data)
    rename(partial, path)


def write_stream(path: str, chunks: Iterable[bytes]) -> None:
    """Write a large file that will be synced later, letting the disk start on it at once."""
    with open(path, "wb") as file:
        for chunk in chunks:
            start = file.tell()
            file.write(chunk)
            if hasattr(os, "posix_fadvise"):
                # On pages that are not yet written, this starts the writing and leaves them cached.
                os.posix_fadvise(file.fileno(), start, len(chunk), os.POSIX_FADV_DONTNEED)


def sync(path: str) -> None:
    """Sync a file's content or a folder's entries."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(source: str, target: str) -> None:
    os.rename(source, target)


def make_folder(path: str) -> None:
    """Make a folder and any missing parents, durably."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        make_folder(parent)
        os.makedirs(path, exist_ok=True)
        sync(parent)
