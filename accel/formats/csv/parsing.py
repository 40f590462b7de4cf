"""Parsing one piece with Arrow, and checking what Arrow lets pass."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from accel.formats.csv.dialect import Layout
from accel.formats.csv.grammar import grammar_of
from accel.formats.csv.pieces import Piece


def parse(piece: Piece, layout: Layout) -> pa.Table | None:
    """The piece's rows as text, or None if any of them is bad."""
    # Arrow would drop the quotes from `"Best" nails`, and take an unclosed quote to end with the piece.
    if piece.endless or not grammar_of(layout.dialect).is_well_quoted(piece.data, piece.size):
        return None
    try:
        table = _read(piece, layout)
    except pa.ArrowInvalid:
        return None
    named = len(layout.names)
    if not all(map(_is_empty, table.columns[named:])):
        return None
    return pa.Table.from_arrays(table.columns[:named], names=layout.names)


def _read(piece: Piece, layout: Layout) -> pa.Table:
    # With one column, a blank line between rows is how an empty cell is written.
    blank_is_cell = layout.width == 1
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(piece.data).slice(0, piece.size)),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            # One block, because Arrow's own cuts can lose the LF of a quoted CRLF.
            block_size=piece.size + 1,
            column_names=list(map(str, range(layout.width))),
            skip_rows=int(blank_is_cell),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.dialect.separator,
            quote_char=layout.dialect.quote,
            ignore_empty_lines=not blank_is_cell,
        ),
        pyarrow.csv.ConvertOptions(default_column_type=pa.string(), check_utf8=not piece.data.isascii()),
    )


def _is_empty(column: pa.ChunkedArray) -> bool:
    return not pc.max(pc.binary_length(column)).as_py()
