"""Reading a file that may be compressed. Its first bytes say how; its name plays no part."""

import bz2
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from io import BufferedReader

import pyarrow as pa
from isal import igzip, isal_zlib

from accel.base.errors import InputError

_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17\x72\x45\x38\x50\x90)"),
}
_PACKED_BYTES = 1 << 16


class Content:
    """A file's bytes, decompressed, from first to last."""

    def __init__(self, path: str, file: BufferedReader) -> None:
        head = file.peek(16)
        self._codec = next((codec for codec, signature in _SIGNATURES.items() if signature.match(head)), None)
        self._path = path
        self._file = file
        self._stream = _decompressed(file, self._codec)

    @property
    def file_position(self) -> int:
        """How much of the file on disk has been read."""
        return self._file.tell()

    def read(self, size: int, *, after: bytes | bytearray = b"") -> bytearray:
        """`after`, followed by the next `size` bytes. There are fewer only at the end of the file."""
        data = bytearray(len(after) + size)
        data[: len(after)] = after
        try:
            count = self._stream.readinto(memoryview(data)[len(after) :])
        except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
            if not self._codec:
                raise
            raise InputError(
                f"{self._path}: the {self._codec} archive is damaged or cut short ({error}). Get a new copy."
            ) from None
        return data if count == size else data[: len(after) + count]


class _Bz2Stream:
    """Arrow's reader fails on some sound files of several members, and `bz2.open` takes a damaged member for
    the end of the file.
    """

    def __init__(self, file: BufferedReader) -> None:
        self._file = file
        self._member = bz2.BZ2Decompressor()

    def readinto(self, target: memoryview) -> int:
        filled = 0
        while filled < len(target):
            packed = b""
            if self._member.eof:
                packed = self._member.unused_data or self._file.read(_PACKED_BYTES)
                if not packed:
                    break
                self._member = bz2.BZ2Decompressor()
            elif self._member.needs_input and not (packed := self._file.read(_PACKED_BYTES)):
                raise OSError("Truncated compressed stream")
            data = self._member.decompress(packed, len(target) - filled)
            target[filled : filled + len(data)] = data
            filled += len(data)
        return filled


def _decompressed(
    file: BufferedReader, codec: str | None
) -> "BufferedReader | _Bz2Stream | igzip.IGzipFile | pa.NativeFile":
    if codec == "bz2":
        return _Bz2Stream(file)
    if codec == "gzip":
        # ISA-L inflates more than twice as fast as zlib, and nothing else can go on until it has.
        return igzip.IGzipFile(fileobj=file)
    return pa.CompressedInputStream(file, codec) if codec else file


@dataclass(frozen=True)
class Source:
    """A file to import, which can be read any number of times. `name` is what messages call it."""

    name: str
    size: int
    open: Callable[[], AbstractContextManager[BufferedReader]]

    @classmethod
    def of_file(cls, path: str, name: str | None = None) -> "Source":
        # Python's own `open`, because that is how a job's reads are seen.
        return cls(name or path, os.path.getsize(path), lambda: open(path, "rb"))


@contextmanager
def open_content(source: Source) -> Iterator[Content]:
    with source.open() as file:
        yield Content(source.name, file)
