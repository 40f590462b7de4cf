"""Learning a file's layout from its first rows."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from accel.error import InputError
from accel.formats.compression import open_content
from accel.formats.csv.dialect import Dialect, Layout
from accel.formats.csv.faults import Fault, refusal, row_end, skip_blank_lines, split_row
from accel.formats.csv.pieces import Piece, cut

_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 50


def read_header(path: str, dialect: Dialect) -> tuple[Layout, int]:
    """The layout, and the offset of the header's line end."""
    with open_content(path) as content:
        start = len(BOM_UTF8) if content.read(len(BOM_UTF8)) == BOM_UTF8 else 0
    with open_content(path) as content:
        rows = _rows(cut(content, dialect, start=start, piece_bytes=_SAMPLE_BYTES), dialect)
        first = next(rows, None)
        if first is None:
            raise InputError(f"{path} is empty. It needs at least a line of column names.")
        piece, position, fields = first
        if isinstance(fields, Fault):
            raise refusal(path, piece, fields)
        names = tuple(_unquoted(field, dialect) for field in fields)
        stop = row_end(position, fields)
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            cause = f"{count} columns are named {name!r}. Give each a name of its own."
            raise refusal(path, piece, Fault(position, stop, position, cause))
        surpluses = Counter(
            _surplus(row, len(names), dialect) for _, _, row in islice(rows, _SAMPLE_ROWS) if not isinstance(row, Fault)
        )
    surplus = max(sorted(surpluses), key=surpluses.__getitem__, default=0)
    return Layout(dialect=dialect, names=names, surplus=surplus), piece.offset + stop


def _rows(pieces: Iterator[Piece], dialect: Dialect) -> Iterator[tuple[Piece, int, list[bytes] | Fault]]:
    """Each row and where it starts, up to and including the first that cannot be read."""
    for piece in pieces:
        position = 0
        while (position := skip_blank_lines(piece, position)) < piece.size:
            row = split_row(piece, dialect, position)
            yield piece, position, row
            if isinstance(row, Fault):
                return
            position = row_end(position, row)


def _surplus(fields: list[bytes], named: int, dialect: Dialect) -> int:
    extra = fields[named:]
    return 0 if any(_unquoted(field, dialect) for field in extra) else len(extra)


def _unquoted(field: bytes, dialect: Dialect) -> str:
    text, quote = field.decode(), dialect.quote
    return text[1:-1].replace(quote * 2, quote) if text.startswith(quote) else text
