"""Finding the lines of a piece that are not good rows, and telling the user what is wrong with them.

This is the slow path. It runs only on a piece that the parser has refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from accel.readers.csv.dialect import Dialect, Layout
from accel.readers.csv.grammar import LINE_ENDS, Bytes, grammar_of, match_end
from accel.readers.csv.pieces import MOST_RECORD_BYTES, BadLine, Piece, count_lines
from accel.readers.decoding import RAW

EMPTY = "empty"

_REST_OF_LINE = re.compile(rb"[^\r\n]*")
_BLANK_LINES = re.compile(rb"[\r\n]*")
_MOST_SHOWN = 500
SET_ASIDE = "With allow_bad=True, such rows go to the 'bad' dataset."


@dataclass(frozen=True)
class Fault:
    """The row `data[start:stop]` of a piece. The trouble is at `position`. With no `remedy`, it is harmless."""

    start: int
    stop: int
    position: int
    cause: str
    remedy: str = ""


def find_faults(piece: Piece, layout: Layout) -> Iterator[Fault]:
    """In order. Everything between them is good rows."""
    good_rows = grammar_of(layout.dialect).good_rows(len(layout.names), layout.surplus)
    position = 0
    while position < piece.size:
        misshapen = match_end(good_rows, piece.data, position, piece.size)
        if layout.options.encoding != RAW:
            yield from _undecodable_rows(piece, layout.dialect, position, misshapen)
        if misshapen == piece.size:
            return
        fault = _diagnose(piece, layout, misshapen)
        yield fault
        position = fault.stop


def _diagnose(piece: Piece, layout: Layout, start: int) -> Fault:
    dialect = layout.dialect
    stop = match_end(_REST_OF_LINE, piece.data, start, piece.size)
    if dialect.comment and piece.data[start] == ord(dialect.comment):
        return Fault(start, stop, start, "comment")
    # The second is the mark that DOS puts at the end of a file.
    if not piece.data[start:stop].strip(b" \t\x1a" + dialect.separator.encode()) and stop < piece.size:
        return Fault(start, stop, start, EMPTY)
    row = split_row(piece, dialect, start)
    return row if isinstance(row, Fault) else _ragged(piece, row, layout, start)


def split_row(piece: Piece, dialect: Dialect, start: int) -> list[bytes] | Fault:
    """The fields, with their quotes, of the row at `start`; or what makes it unreadable."""
    data, field = piece.data, grammar_of(dialect).field
    fields = []
    position = start
    while found := field.match(data, position, piece.size):
        fields.append(bytes(found[0]))
        end = found.end()
        if end == piece.size:
            return too_long(start, end)
        if data[end] in LINE_ENDS:
            return fields
        if data[end] != ord(dialect.separator):
            cause = "a quoted field that starts here has text after its closing quote"
            remedy = "Close the field and double any quote inside it, or give quotes='' if quotes are only text."
            return Fault(start, match_end(_REST_OF_LINE, data, position), position, cause, remedy)
        position = end + 1
    stop = match_end(_REST_OF_LINE, data, position)
    if piece.endless:
        return too_long(position, stop, "a quote opens a field that")
    cause = "a quote opens a field and is never closed"
    return Fault(start, stop, position, cause, "Close it, or check that the file is complete.")


def too_long(start: int, stop: int, subject: str = "the row") -> Fault:
    cause = f"{subject} does not end within {MOST_RECORD_BYTES >> 20} MiB, the limit for a row"
    return Fault(start, stop, start, cause, "Check the quotes and line ends.")


def refusal(piece: Piece, fault: Fault, *, can_set_aside: bool = True) -> BadLine:
    """The physical line, the cause, the remedy and the line's text."""
    data = piece.data
    start = max(fault.start, *(data.rfind(end, fault.start, fault.position) + 1 for end in LINE_ENDS))
    stop = match_end(_REST_OF_LINE, data, fault.position, piece.size)
    first = max(start, fault.position - _MOST_SHOWN // 2) if stop - start > _MOST_SHOWN else start
    remedy = f"{fault.remedy} {SET_ASIDE}" if can_set_aside and not piece.endless else fault.remedy
    text = ("..." if first > start else "") + shown(data[first : min(stop, first + _MOST_SHOWN + 1)])
    return BadLine(count_lines(data, 0, start), f"{fault.cause}. {remedy}\n  {text}")


def shown(line: Bytes) -> str:
    """The start of a line, without the control characters that a terminal would obey."""
    text = readable(line[:_MOST_SHOWN]) + ("..." if len(line) > _MOST_SHOWN else "")
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def readable(data: Bytes) -> str:
    return data.decode(errors="backslashreplace")


def undecodable(data: Bytes, start: int, stop: int) -> Fault | None:
    try:
        str(memoryview(data)[start:stop], "utf-8")
    except UnicodeDecodeError as error:
        position = start + error.start
        cause = f"the byte 0x{data[position]:02x} does not fit the encoding of the text before it"
        return Fault(start, stop, position, cause, "Correct it, or give the 'encoding' option.")
    return None


def _ragged(piece: Piece, fields: list[bytes], layout: Layout, start: int) -> Fault:
    stop = start + sum(map(len, fields)) + len(fields) - 1
    named = len(layout.names)
    cause = f"the row has {len(fields)} field{'' if len(fields) == 1 else 's'}, but the table has {named}"
    if layout.surplus:
        cause += f" and other rows have those and {layout.surplus} empty"
    if len(fields) < named and piece.unfinished and stop == piece.size - 1:
        remedy = "The file ends here, so it may be cut off. Check that it is complete."
    elif len(fields) >= named and not any(fields[named:]):
        remedy = "If no cell holds an unquoted separator, give allow_extra_empty=True."
    elif named == 1:
        remedy = "If each line is one value, give separator=''. If there are titles above the table, give 'skip_lines'."
    else:
        remedy = "Correct the row, or check the 'separator' and 'skip_lines' options."
    return Fault(start, stop, start, cause, remedy)


def _undecodable_rows(piece: Piece, dialect: Dialect, start: int, stop: int) -> Iterator[Fault]:
    """Among the well-formed rows from `start` to `stop`."""
    while found := undecodable(piece.data, start, stop):
        before = start + grammar_of(dialect).last_record_end(piece.data[start : found.position])
        row = match_end(_BLANK_LINES, piece.data, before)
        fields = split_row(piece, dialect, row)
        start = fields.stop if isinstance(fields, Fault) else row + sum(map(len, fields)) + len(fields) - 1
        yield Fault(row, start, found.position, found.cause, found.remedy)
