"""A text file's lines as Python strings, for readers that go line by line."""

from collections.abc import Iterator

from accel.base.errors import InputError
from accel.readers.csv.pieces import MOST_RECORD_BYTES
from accel.readers.decoding import Text

_CHUNK_BYTES = 1 << 16


def lines_in(name: str, text: Text) -> Iterator[bytearray]:
    """Without their ends, which may be LF, CRLF or CR."""
    rest = bytearray()
    while not text.ended:
        if len(rest) > MOST_RECORD_BYTES:
            raise InputError(f"{name} has a line of more than {MOST_RECORD_BYTES >> 20} MiB, the limit.")
        lines = text.read(max(_CHUNK_BYTES, len(rest)), after=rest).splitlines(keepends=True)
        rest = lines.pop() if lines and not text.ended else bytearray()
        yield from (line.rstrip(b"\r\n") for line in lines)
