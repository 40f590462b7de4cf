"""Cutting a file into pieces that can be parsed independently.

A piece starts with the line end of the record before it, and stops after the first byte of its own last line
end, so neighbours share that byte. Blank lines therefore always lead a piece, CRLF is whole where it counts,
and a first cell that starts with U+FEFF cannot be taken for a byte-order mark.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from accel.formats.compression import Content
from accel.formats.csv.dialect import Dialect
from accel.formats.csv.grammar import LINE_ENDS, grammar_of

PIECE_BYTES = 6 << 20
MOST_RECORD_BYTES = 32 << 20


@dataclass(frozen=True)
class Piece:
    """The bytes `data[:size]`, found at `offset` in the file's content.

    An `endless` piece is the start of a record that is past the limit. Nothing follows it.
    """

    data: bytearray
    size: int
    offset: int
    file_position: int
    endless: bool = False


def cut(content: Content, dialect: Dialect, *, start: int, piece_bytes: int) -> Iterator[Piece]:
    """The pieces from offset `start`, which is between two records. The cuts depend on the bytes alone."""
    grammar = grammar_of(dialect)
    content.read(start)
    offset = start
    rest = bytearray()
    while True:
        # Doubling keeps the work linear when a record is longer than a piece.
        wanted = max(piece_bytes - len(rest), min(len(rest), MOST_RECORD_BYTES - len(rest)), 1)
        data = content.read(wanted, after=rest)
        if len(data) < len(rest) + wanted:
            if data := data.rstrip(LINE_ENDS):
                data += b"\n"
                yield Piece(data, len(data), offset, content.file_position)
            return
        if end := grammar.last_record_end(data):
            yield Piece(data, end + 1, offset, content.file_position)
        elif len(data) >= MOST_RECORD_BYTES:
            yield Piece(data, len(data), offset, content.file_position, endless=True)
            return
        offset += end
        rest = data[end:] if end else data
