"""Making files and folders. Every write that must survive a power cut goes through here."""

import os
import stat

from accel.base.errors import UserError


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


def private_folder(parent: str) -> str:
    """One for each user, and never removed, so a killed process leaves no folder of its own behind."""
    folder = f"{parent}/accel-{os.getuid()}"
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise UserError(f"{folder} must be a folder that only you can open. Remove it and run again.")
    return folder
