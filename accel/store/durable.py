"""Every write that must survive a power cut goes through here."""

import os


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
