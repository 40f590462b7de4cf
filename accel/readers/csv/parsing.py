"""Parsing one piece with Arrow, and checking what Arrow lets pass."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from accel.readers.batches import Batch, empty_rows, in_line_order, set_aside, set_aside_all
from accel.readers.csv.dialect import Layout
from accel.readers.csv.faults import EMPTY, find_faults, readable, refusal
from accel.readers.csv.grammar import grammar_of
from accel.readers.csv.pieces import BadLine, Parsed, Piece, count_lines
from accel.readers.decoding import RAW


def parse(piece: Piece, layout: Layout) -> Parsed:
    """A bad row raises BadLine, unless it is allowed."""
    if layout.options.allow_extra_empty and not piece.endless:
        data = bytearray(grammar_of(layout.dialect).without_extra_empty(piece.data[: piece.size], len(layout.names)))
        piece = replace(piece, data=data, size=len(data))
    return _parse_good(piece, layout) or _parse_faulty(piece, layout)


def _parse_good(piece: Piece, layout: Layout, *, gone: pa.Array | None = None) -> Parsed | None:
    """None if any row is bad. The lines in `gone` have been blanked, and are accounted for."""
    dialect, grammar = layout.dialect, grammar_of(layout.dialect)
    quoted = grammar.has_quotes(piece.data, piece.size)
    # Arrow would drop the quotes from `"Best" nails`, and take an unclosed quote to end with the piece.
    if piece.endless or (quoted and not grammar.is_well_quoted(piece.data, piece.size)):
        return None
    if gone is None and dialect.comment and any((end + dialect.comment).encode() in piece.data for end in "\r\n"):
        return None
    try:
        table = _read(piece, layout, quoted=quoted)
    except pa.ArrowInvalid:
        return None
    named = len(layout.names)
    if any(pc.max(pc.binary_length(column)).as_py() for column in table.columns[named:]):
        return None
    table = pa.Table.from_arrays(table.columns[:named], names=layout.names)
    lines, last_line = _lines(table, quoted=quoted)
    batch = Batch(table, lines) if gone is None else Batch(table, lines).without(gone)
    return Parsed(_without_empty_rows(batch, piece, layout), last_line)


def _read(piece: Piece, layout: Layout, *, quoted: bool) -> pa.Table:
    """A row for each record, and an empty one for each blank line."""
    dialect = layout.dialect
    data = pa.py_buffer(piece.data).slice(0, piece.size)
    if not dialect.is_standard:
        data = pa.py_buffer(grammar_of(dialect).standardised(bytes(data)))
    kind = pa.binary() if layout.options.encoding == RAW else pa.string()
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            # One block, because Arrow's own cuts can lose the LF of a quoted CRLF.
            block_size=data.size + 1,
            column_names=list(map(str, range(layout.width))),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator, quote_char=quoted and dialect.quotes[0], ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(default_column_type=kind, check_utf8=not piece.data.isascii()),
    ).slice(1)


def _lines(table: pa.Table, *, quoted: bool) -> tuple[pa.Array, int]:
    """The line on which each row starts, and the last line."""
    lines = pa.arange(1, table.num_rows + 1)
    breaks = None
    for column in table.columns if quoted and table.num_rows else ():
        text = b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks)
        for line_end, weight in (b"\n", 1), (b"\r", 1), (b"\r\n", -1):
            if line_end[:1] in text:
                # Splitting is five times as fast as count_substring.
                counts = pc.subtract(pc.list_value_length(pc.split_pattern(column, line_end)), 1)
                counts = pc.multiply(counts, weight).combine_chunks()
                breaks = counts if breaks is None else pc.add(breaks, counts)
    if breaks is None:
        return lines, table.num_rows
    ends = pc.add(lines, pc.cumulative_sum(breaks))
    return pc.subtract(ends, breaks), ends[-1].as_py()


def _without_empty_rows(batch: Batch, piece: Piece, layout: Layout) -> Batch:
    skip = layout.options.skip_empty_lines
    # With one column, a blank line between rows is how an empty cell is written.
    if (layout.width == 1 and not skip) or (empty := empty_rows(batch.table.columns)) is None:
        return batch
    lines = pc.filter(batch.lines, empty)
    texts = piece.lines().take(lines).cast(pa.string())
    if skip is False:
        gone = pc.equal(texts, "")
    else:
        # No spreadsheet quotes only the first field of an empty row. csvexport does, to say that it is a row.
        meant = layout.dialect.quotes[:1] * 2 + layout.dialect.separator * (layout.width - 1)
        gone = pc.or_(pc.not_equal(texts, meant), bool(skip) or not layout.dialect.quotes)
    lines, texts = lines.filter(gone), texts.filter(gone)
    rest = batch.without(lines)
    if skip is not False:
        return replace(rest, skipped=set_aside_all(lines, texts, EMPTY))
    if len(lines) and not layout.options.allow_bad:
        raise BadLine(lines[0].as_py(), "the line is blank. Remove it, or leave out skip_empty_lines=False.")
    return replace(rest, bad=set_aside_all(lines, texts, "the line is blank"))


def _parse_faulty(piece: Piece, layout: Layout) -> Parsed:
    """Set each fault aside, leave blank lines in its place, and parse the rest at full speed."""
    data = piece.data
    kept, gone = bytearray(), list[int]()
    skipped, bad = list[tuple[int, str, str]](), list[tuple[int, str, str]]()
    position = line = 0
    for fault in find_faults(piece, layout):
        if fault.remedy and (piece.endless or not layout.options.allow_bad):
            raise refusal(piece, fault)
        line += count_lines(data, position, fault.start)
        (bad if fault.remedy else skipped).append((line, readable(data[fault.start : fault.stop]), fault.cause))
        inner = count_lines(data, fault.start, fault.stop)
        gone.extend(range(line, line + inner + 1))
        # Not nothing, because CR and LF would then meet and count as one line end.
        placeholder = layout.dialect.separator.encode() * (layout.width - 1) or b" "
        kept += data[position : fault.start] + b"\n".join([placeholder] * (inner + 1))
        position, line = fault.stop, line + inner
    kept += data[position : piece.size]
    parsed = _parse_good(Piece(kept, len(kept)), layout, gone=pa.array(gone, pa.int64()))
    if parsed is None:
        raise BadLine(1, "the text from here on cannot be read as rows. Check the 'separator' and 'quotes' options.")
    batch = parsed.batch
    asides = in_line_order(batch.skipped, set_aside(skipped)), in_line_order(batch.bad, set_aside(bad))
    return Parsed(Batch(batch.table, batch.lines, *asides), parsed.last_line)
