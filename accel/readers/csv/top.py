"""The first lines of a text file, from which its layout is learnt, and the way on from there."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from accel.base.errors import InputError
from accel.readers.batches import NOTHING_ASIDE, Batch, Progress, Result, no_progress, set_aside
from accel.readers.csv import pieces
from accel.readers.csv.dialect import Dialect
from accel.readers.csv.faults import EMPTY, readable, refusal, too_long
from accel.readers.csv.grammar import LINE_ENDS
from accel.readers.csv.pieces import BadLine, Parsed, Piece, cut, map_pieces
from accel.readers.decoding import Encoding, StandIns, open_text
from accel.readers.files import InputFile
from accel.readers.headings import Heading

_FIRST_READ = 1 << 16
# Long lines say enough in fewer of them.
_ENOUGH_BYTES = 1 << 20


@dataclass(frozen=True)
class Top:
    """`lines` keep their line ends. They are `complete` if they are the whole file."""

    source: InputFile
    encoding: Encoding
    stand_ins: StandIns
    lines: Sequence[bytes]
    complete: bool

    def error(self, bad: BadLine, lines_before: int = 0) -> InputError:
        return InputError(f"{self.source.name}, line {lines_before + bad.line}: {bad.problem}")

    def skipped(self, heading: Heading) -> pa.Table:
        """The lines above the data, other than the header."""
        header = {line for row in heading.header for line in row.lines}
        texts = {line: readable(text.rstrip(LINE_ENDS)) for line, text in enumerate(self.lines[: heading.last_line], 1)}
        return set_aside(
            [
                (line, text, heading.reason_for(line) or ("comment" if text.strip(" \t,;|\"'") else EMPTY))
                for line, text in texts.items()
                if line not in header
            ]
        )

    def map_below(
        self,
        line: int,
        parse: Callable[[Piece], Parsed],
        consume: Callable[[Batch], Result],
        *,
        skipped: pa.Table = NOTHING_ASIDE,
        progress: Progress = no_progress,
    ) -> Iterator[Result]:
        """Work on the pieces below `line`, a record a line. What was `skipped` above goes with the first."""
        with closing(self.pieces_below(line, pieces.LINES)) as found:
            yield from map_pieces(
                self.source, found, parse, consume, lines_before=line, skipped=skipped, progress=progress
            )

    def pieces_below(
        self, line: int, dialect: Dialect, *, piece_bytes: int = pieces.PIECE_BYTES, allow_bad: bool = False
    ) -> Generator[Piece, None, None]:
        start = sum(map(len, self.lines[:line]))
        with open_text(self.source, self.encoding, self.stand_ins) as text:
            data = text.read(min(piece_bytes, _FIRST_READ))
            while len(data) < start and not text.ended:
                data = text.read(start, after=data)
            yield from cut(
                text, dialect, rest=bytearray(b"\n") + data[start:], piece_bytes=piece_bytes, allow_bad=allow_bad
            )


def read_top(source: InputFile, encoding: Encoding, stand_ins: StandIns = (), *, lines: int, at_least: int = 0) -> Top:
    """About that many whole lines, and not fewer than `at_least` and a few."""
    with open_text(source, encoding, stand_ins) as text:
        data = text.read(_FIRST_READ)
        while True:
            found = bytes(data).splitlines(keepends=True)
            if text.ended or len(found) > lines or (len(found) > at_least + 3 and len(data) > _ENOUGH_BYTES):
                break
            if found and len(found[-1]) >= pieces.MOST_RECORD_BYTES:
                piece = Piece(bytearray(found[-1]), len(found[-1]), endless=True)
                top = Top(source, encoding, stand_ins, found, False)
                raise top.error(refusal(piece, too_long(0, piece.size)), len(found))
            data = text.read(max(len(data), _FIRST_READ), after=data)
    whole = found if text.ended else found[:-1]
    return Top(source, encoding, stand_ins, whole[:lines], text.ended and len(whole) <= lines)
