"""Finding the bad rows in a piece, and telling the user where they are.

This is the slow path. It runs only on a piece that the parser has refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from accel.error import InputError
from accel.formats.compression import open_content
from accel.formats.csv.dialect import Dialect, Layout
from accel.formats.csv.grammar import LINE_ENDS, grammar_of, match_end
from accel.formats.csv.pieces import MOST_RECORD_BYTES, PIECE_BYTES, Piece

_REST_OF_LINE = re.compile(rb"[^\r\n]*")
_BLANK_LINES = re.compile(rb"[\r\n]*")
_MOST_SHOWN = 500


@dataclass(frozen=True)
class Fault:
    """The bad row `data[start:stop]` of a piece. The trouble is at `position`."""

    start: int
    stop: int
    position: int
    cause: str


def find_faults(piece: Piece, layout: Layout) -> Iterator[Fault]:
    """The bad rows in order. Everything between them is good rows."""
    good_rows = grammar_of(layout.dialect).good_rows(len(layout.names), layout.surplus)
    position = 0
    while position < piece.size:
        misshapen = match_end(good_rows, piece.data, position, piece.size)
        yield from _undecodable_rows(piece, layout.dialect, position, misshapen)
        if misshapen == piece.size:
            return
        row = split_row(piece, layout.dialect, misshapen)
        fault = row if isinstance(row, Fault) else _ragged(row, layout, misshapen)
        yield fault
        position = fault.stop


def split_row(piece: Piece, dialect: Dialect, start: int) -> list[bytes] | Fault:
    """The fields, with their quotes, of the row at `start`; or what makes it unreadable."""
    data, field = piece.data, grammar_of(dialect).field
    fields = []
    position = start
    while found := field.match(data, position, piece.size):
        fields.append(bytes(found[0]))
        end = found.end()
        if end == piece.size:
            return Fault(start, end, start, _too_long("the row"))
        if data[end] in LINE_ENDS:
            return _undecodable(data, start, end) or fields
        if data[end] != ord(dialect.separator):
            cause = (
                "a quoted field that starts here has text after its closing quote. "
                "Close the field, and double any quote inside it."
            )
            return Fault(start, match_end(_REST_OF_LINE, data, end), position, cause)
        position = end + 1
    cause = "a quote opens a field and is never closed. Close it, or check that the file is complete."
    if piece.endless:
        cause = _too_long("a quote opens a field that")
    return Fault(start, match_end(_REST_OF_LINE, data, position), position, cause)


def row_end(start: int, fields: list[bytes]) -> int:
    return start + sum(map(len, fields)) + len(fields) - 1


def skip_blank_lines(piece: Piece, position: int) -> int:
    return match_end(_BLANK_LINES, piece.data, position, piece.size)


def refusal(path: str, piece: Piece, fault: Fault) -> InputError:
    """The error for a fault: the file, the physical line, the cause and the line's text."""
    data = piece.data
    start = max(fault.start, *(data.rfind(end, fault.start, fault.position) + 1 for end in LINE_ENDS))
    stop = match_end(_REST_OF_LINE, data, fault.position, piece.size)
    first = max(start, fault.position - _MOST_SHOWN // 2) if stop - start > _MOST_SHOWN else start
    last = min(stop, first + _MOST_SHOWN)
    text = data[first:last].decode(errors="backslashreplace")
    # A terminal would obey control characters.
    text = "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)
    shown = f"{'...' if first > start else ''}{text}{'...' if last < stop else ''}"
    return InputError(f"{path}, line {_line_number(path, piece.offset + start)}: {fault.cause}\n  {shown}")


def _line_number(path: str, offset: int) -> int:
    # Reading the file again spares good files the cost of counting lines.
    line, previous = 1, bytearray()
    with open_content(path) as content:
        for start in range(0, offset, PIECE_BYTES):
            data = content.read(min(PIECE_BYTES, offset - start), after=previous)
            line += data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") - len(previous)
            previous = bytearray(b"\r" if data.endswith(b"\r") else b"")
    return line


def _too_long(subject: str) -> str:
    limit = MOST_RECORD_BYTES >> 20
    return f"{subject} does not end within {limit} MiB, the limit for a row. Check the quotes and line ends."


def _ragged(fields: list[bytes], layout: Layout, start: int) -> Fault:
    found = f"the row has {len(fields)} field{'' if len(fields) == 1 else 's'}"
    expected = f"the header has {len(layout.names)}"
    if layout.surplus:
        expected += f" and other rows have those and {layout.surplus} empty"
    remedy = "Correct the row, or check the 'separator' option."
    return Fault(start, row_end(start, fields), start, f"{found}, but {expected}. {remedy}")


def _undecodable(data: bytearray, start: int, stop: int) -> Fault | None:
    try:
        str(memoryview(data)[start:stop], "utf-8")
    except UnicodeDecodeError as error:
        position = start + error.start
        cause = f"the byte 0x{data[position]:02x} is not UTF-8. Save the file as CSV in UTF-8."
        return Fault(start, stop, position, cause)
    return None


def _undecodable_rows(piece: Piece, dialect: Dialect, start: int, stop: int) -> Iterator[Fault]:
    """Among the well-formed rows from `start` to `stop`."""
    grammar = grammar_of(dialect)
    while found := _undecodable(piece.data, start, stop):
        row = skip_blank_lines(piece, start + grammar.last_record_end(piece.data[start : found.position]))
        start = match_end(grammar.record, piece.data, row)
        yield Fault(row, start, found.position, found.cause)
