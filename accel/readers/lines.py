"""What the formats with one record a line share: a piece's lines as text, and setting some of them aside."""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from accel.readers.batches import NOTHING_ASIDE, Batch, in_line_order, set_aside, set_aside_all
from accel.readers.csv.faults import EMPTY, SET_ASIDE, readable, refusal, shown, too_long, undecodable
from accel.readers.csv.pieces import BadLine, Parsed, Piece


@dataclass(frozen=True)
class Lines:
    """The lines of a piece that may still be rows, and their numbers within it."""

    texts: pa.Array
    numbers: pa.Array
    last_line: int
    allow_bad: bool
    skipped: pa.Table
    bad: pa.Table

    def reject(self, faults: dict[int, str], remedy: str) -> "Lines":
        """Take out the lines at these places in `texts`, each with its cause."""
        if not faults:
            return self
        places = pa.array(faults, pa.int64())
        texts = self.texts.take(places).cast(pa.binary()).to_pylist()
        found = list(zip(self.numbers.take(places).to_pylist(), texts, faults.values(), strict=True))
        if not self.allow_bad:
            number, text, cause = found[0]
            raise BadLine(number, f"{cause}. {remedy} {SET_ASIDE}\n  {shown(text)}")
        bad = set_aside([(number, readable(text), cause) for number, text, cause in found])
        rest = self._without(pc.is_in(pa.arange(0, len(self.texts)), places))
        return replace(rest, bad=in_line_order(self.bad, bad))

    def skip(self, which: pa.Array, reason: str) -> "Lines":
        if not which.true_count:
            return self
        skipped = set_aside_all(self.numbers.filter(which), self.texts.filter(which), reason)
        return replace(self._without(which), skipped=in_line_order(self.skipped, skipped))

    def head(self, count: int) -> "Lines":
        return replace(self, texts=self.texts[:count], numbers=self.numbers[:count])

    def _without(self, which: pa.Array) -> "Lines":
        kept = pc.invert(which)
        return replace(self, texts=self.texts.filter(kept), numbers=self.numbers.filter(kept))

    def parsed(self, table: pa.Table) -> Parsed:
        return Parsed(Batch(table, self.numbers, self.skipped, self.bad), self.last_line)


def lines_of(piece: Piece, *, allow_bad: bool) -> Lines:
    """Those that are text, and not blank."""
    if piece.endless:
        raise refusal(piece, too_long(piece.size - len(piece.data.lstrip(b"\r\n")), piece.size))
    raw = piece.lines()[1:]
    lines = Lines(raw, pa.arange(1, len(raw) + 1), len(raw), allow_bad, NOTHING_ASIDE, NOTHING_ASIDE)
    if not piece.data.isascii() and (first := undecodable(piece.data, 0, piece.size)):
        faults = (undecodable(text, 0, len(text)) for text in raw.to_pylist())
        lines = lines.reject({place: fault.cause for place, fault in enumerate(faults) if fault}, first.remedy)
    lines = replace(lines, texts=lines.texts.cast(pa.string()))
    # DOS programs end a file with Ctrl-Z.
    nothing = pc.or_(pc.equal(lines.texts, ""), pc.equal(lines.texts, "\x1a"))
    return lines.skip(pc.or_(nothing, pc.ascii_is_space(lines.texts)), EMPTY)
