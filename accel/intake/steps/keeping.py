"""Writing a registered file's content so that the disk starts on it at once. The job syncs it when it ends."""

import errno
import mmap
import os
import shutil
from collections.abc import Iterable

from accel.base.parallel import ordered_map

_COPY_WINDOW_BYTES = 8 << 20


def write_stream(path: str, chunks: Iterable[bytes]) -> None:
    with open(path, "wb") as file:
        for chunk in chunks:
            start = file.tell()
            file.write(chunk)
            _start_writing(file.fileno(), start, len(chunk))


def copy_file(source: str, path: str) -> None:
    """On every core. If the source changes meanwhile, the daemon fails the job."""
    with open(source, "rb") as origin, open(path, "w+b") as file:
        size = os.fstat(origin.fileno()).st_size
        if size <= _COPY_WINDOW_BYTES or not hasattr(os, "posix_fallocate"):
            shutil.copyfileobj(origin, file)
            return
        # A full disk is then an error here, and not a fault in the mapping.
        os.posix_fallocate(file.fileno(), 0, size)

        def copy(start: int) -> None:
            # Through a mapping, because writes to one file wait for each other.
            length = min(_COPY_WINDOW_BYTES, size - start)
            with mmap.mmap(file.fileno(), length, offset=start) as window:
                if os.preadv(origin.fileno(), [window], start) < length:
                    raise OSError(errno.EIO, "It ended early while it was being copied", source)
            _start_writing(file.fileno(), start, length)

        list(ordered_map(copy, range(0, size, _COPY_WINDOW_BYTES)))


def _start_writing(descriptor: int, start: int, length: int) -> None:
    if hasattr(os, "posix_fadvise"):
        # On pages that are not yet written, this starts the writing and leaves them cached.
        os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)
