"""Cutting a file into pieces that can be parsed independently, and working on them in parallel.

A piece starts with the line end of the record before it, and stops after the first byte of its own last line
end, so neighbours share that byte. Blank lines therefore always lead a piece, CRLF is whole where it counts,
and a first cell that starts with U+FEFF cannot be taken for a byte-order mark. Within a piece, lines are counted
from 0, which is the line of the record before.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import InputError
from accel.base.parallel import ordered_map, piece_threads
from accel.readers.batches import NOTHING_ASIDE, Batch, Progress, Result, in_line_order, no_progress
from accel.readers.csv.dialect import Dialect
from accel.readers.csv.grammar import LINE_ENDS, Bytes, as_one_value, grammar_of
from accel.readers.decoding import MOST_RECORD_BYTES as MOST_RECORD_BYTES
from accel.readers.decoding import Text
from accel.readers.files import InputFile

PIECE_BYTES = 8 << 20
# Each column of a piece has a fixed cost, here and for whoever reads the parts.
WIDE_PIECE_BYTES, WIDE_COLUMNS = 11 << 20, 100
# For formats in which every line is a record.
LINES = Dialect(quotes="")


@dataclass(frozen=True)
class Piece:
    """The bytes `data[:size]`.

    An `endless` piece is the start of a record that is past the limit. Nothing follows it. An `unfinished` piece
    ends a file that lacks its last line end.
    """

    data: bytearray
    size: int
    file_position: int = 0
    endless: bool = False
    unfinished: bool = False

    def lines(self) -> pa.Array:
        """The bytes of each physical line, from line 0."""
        data, stop = self.data, self.size - 1
        if data.find(b"\r", 0, stop) >= 0:
            data = data[:stop].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            stop = len(data)
        return pc.split_pattern(as_one_value(data, stop), "\n").flatten()


def count_lines(data: Bytes, start: int, stop: int) -> int:
    """The line ends in `data[start:stop]`."""
    count = data.count(b"\n", start, stop)
    if data.find(b"\r", start, stop) >= 0:
        count += data.count(b"\r", start, stop) - data.count(b"\r\n", start, stop)
    return count


def cut(text: Text, dialect: Dialect, *, rest: bytearray, piece_bytes: int, allow_bad: bool) -> Iterator[Piece]:
    """The pieces of `rest`, which starts with a line end, and of all that follows it in `text`.

    The cuts depend on the bytes alone. There is always at least one piece.
    """
    grammar = grammar_of(dialect)
    data = rest
    while True:
        if not text.ended:
            # Doubling keeps the work linear when a record is longer than a piece.
            wanted = max(piece_bytes - len(rest), min(len(rest), MOST_RECORD_BYTES - len(rest)), 1)
            data = text.read(wanted, after=rest)
        if text.ended:
            unfinished = data[-1] not in LINE_ENDS
            data = data.rstrip(LINE_ENDS) + b"\n"
            yield Piece(data, len(data), text.file_position, unfinished=unfinished)
            return
        end = grammar.last_record_end(data)
        if not end and allow_bad and len(data) >= MOST_RECORD_BYTES:
            # A quote that stays open this long is a bad row, and the lines after it are rows again.
            end = grammar_of(LINES).last_record_end(data)
        if end:
            yield Piece(data, end + 1, text.file_position)
        elif len(data) >= MOST_RECORD_BYTES:
            yield Piece(data, len(data), text.file_position, endless=True)
            return
        rest = data[end:] if end else data


@dataclass(frozen=True)
class Parsed:
    """A piece's batch, numbered within the piece, and the number of its last line."""

    batch: Batch
    last_line: int


class BadLine(Exception):
    """Raised while parsing a piece, when only the line within it is known."""

    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


def map_pieces(
    source: InputFile,
    pieces: Iterable[Piece],
    parse: Callable[[Piece], Parsed],
    consume: Callable[[Batch], Result],
    *,
    lines_before: int,
    skipped: pa.Table = NOTHING_ASIDE,
    progress: Progress = no_progress,
) -> Iterator[Result]:
    """Parse and consume each piece on one of several threads. The results come in file order.

    Parsing a piece counts its lines for free, so each thread waits for that count from the piece before.
    """
    first: Future[int] = Future()
    first.set_result(lines_before)

    def work(task: tuple[Piece, Future[int], Future[int]]) -> tuple[Result, int]:
        piece, before, after = task
        try:
            try:
                parsed = parse(piece)
            except BadLine as bad:
                raise InputError(f"{source.name}, line {before.result() + bad.line}: {bad.problem}") from None
            after.set_result(before.result() + parsed.last_line)
        except BaseException as error:
            after.set_exception(error)
            raise
        batch = parsed.batch.moved(before.result())
        if before is first:
            batch = replace(batch, skipped=in_line_order(skipped, batch.skipped))
        return consume(batch), piece.file_position

    def tasks() -> Iterator[tuple[Piece, Future[int], Future[int]]]:
        after = first
        for piece in pieces:
            before, after = after, Future()
            yield piece, before, after

    for oversize, run in groupby(tasks(), lambda task: len(task[0].data) > 2 * PIECE_BYTES):
        for result, done in ordered_map(work, run, threads=1 if oversize else piece_threads()):
            progress(done, source.size, "bytes")
            yield result
