"""Learning a file's layout from its first lines."""

import re
from collections.abc import Sequence
from dataclasses import replace

from accel.base.errors import InputError
from accel.readers.csv.dialect import CsvOptions, Dialect, Layout
from accel.readers.csv.faults import Fault, refusal, split_row, undecodable
from accel.readers.csv.pieces import Piece
from accel.readers.csv.sniffing import Trial, sniff
from accel.readers.csv.top import Top
from accel.readers.decoding import RAW, codec_name
from accel.readers.headings import Heading, Row, read_heading, unique_names, usual

_SEPARATOR_HINT = re.compile(r'"?sep=([\t -!#-~])"?\1*\s*', re.IGNORECASE)
_JSON = re.compile(r'\[?\s*\{\s*"[^"\n]*"\s*:.*[}\]],?\s*$|[\[{]\s*$')


def read_layout(top: Top, options: CsvOptions) -> tuple[Layout, Heading]:
    name, skip = top.source.name, options.heading.skip_lines or 0
    lines = [line.decode(errors="surrogateescape") for line in top.lines[skip:]]
    hints, sniffing = [], options
    if lines and (hint := _SEPARATOR_HINT.fullmatch(lines[0])):
        hints, lines[0] = [Row([lines[0]], skip + 1, skip + 1)], "\n"
        sniffing = options if options.separator is not None else replace(options, separator=hint[1])
    if lines and sniffing.separator is None and _JSON.match(lines[0]):
        raise InputError(f"{name} is JSON. Import it with jsonimport, or give the 'separator' option.")
    if not options.encoding and lines and "\0" in lines[0]:
        raise InputError(
            f"{name} has NUL bytes in its first line, so it is binary, or UTF-16 without its byte-order mark. "
            "If it is text, give the 'encoding' option, such as encoding='utf-16-le'."
        )
    trial = sniff(name, lines, sniffing, first_line=skip + 1, complete=top.complete)
    if not trial.rows:
        _refuse_broken(top, trial, len(top.lines))
    heading = read_heading(name, trial.rows, options.heading)
    _refuse_broken(top, trial, heading.header[-1].line if heading.header else 0)
    if heading.header and not options.heading.labels:
        _refuse_undecodable_names(top, heading, options)
    last_line = max([heading.last_line, *(row.line for row in hints)])
    heading = replace(heading, titles=[*hints, *heading.titles], last_line=last_line)
    names, surplus = _fitted(heading, options)
    return Layout(dialect=trial.dialect, names=tuple(names), surplus=surplus, options=options), heading


def _refuse_broken(top: Top, trial: Trial, last_line: int) -> None:
    """A broken row above the header could be the real header."""
    if trial.broken and trial.broken[0] <= last_line:
        piece = _piece(top.lines[trial.broken[0] - 1 :])
        if isinstance(fault := split_row(piece, trial.dialect, 0), Fault):
            raise top.error(refusal(piece, fault, can_set_aside=False), trial.broken[0])


def _refuse_undecodable_names(top: Top, heading: Heading, options: CsvOptions) -> None:
    first = heading.header[0].line
    piece = _piece(top.lines[first - 1 : heading.header[-1].last_line])
    if options.encoding != RAW and (fault := undecodable(piece.data, 0, piece.size)):
        raise top.error(refusal(piece, fault, can_set_aside=False), first)


def _piece(lines: Sequence[bytes]) -> Piece:
    data = bytearray(b"".join(lines) + b"\n")
    return Piece(data, len(data))


def _fitted(heading: Heading, options: CsvOptions) -> tuple[Sequence[str], int]:
    """The names and the surplus, where only the header or only the rows end in separators."""
    names = _decoded(heading.names, options)
    if not heading.body:
        return names, 0
    widths = [len(row.cells) if row.extent <= len(names) else len(names) for row in heading.body[:50]]
    width = usual([len(names), *widths] if widths.count(len(names)) * 2 >= len(widths) else widths)
    if width > len(names):
        return names, 0 if options.allow_extra_empty else width - len(names)
    if heading.header and not options.heading.labels and all(row.extent <= width for row in heading.header):
        return names[:width], 0
    return names, 0


def _decoded(names: Sequence[str], options: CsvOptions) -> Sequence[str]:
    if options.heading.labels:
        return names
    codec = codec_name(options.label_encoding) if options.encoding == RAW else "utf-8"
    decoded = []
    for name in names:
        data = name.encode(errors="surrogateescape")
        for original, stand_in in reversed(options.stand_ins()):
            data = data.replace(stand_in, original)
        try:
            decoded.append(data.decode(codec))
        except UnicodeError:
            raise InputError(f"The column name {data!r} is not {codec}. Give the 'label_encoding' option.") from None
    return unique_names([_unquoted(name) for name in decoded] if options.quotes is True else decoded)


def _unquoted(name: str) -> str:
    """The sample is read with one kind of quote at a time."""
    quote = name[:1]
    return name[1:-1].replace(quote * 2, quote) if len(name) > 1 and quote in "\"'" and name[-1] == quote else name


def describe(dialect: Dialect, options: CsvOptions) -> dict[str, str]:
    separator = options.separator if options.separator is not None else dialect.separator + " " * dialect.padded
    details = {
        "Separator": repr(separator) if separator.strip("\x1f") else "none",
        "Quotes": " and ".join(dialect.quotes) or "none",
    }
    return details | ({"Escape": dialect.escape} if dialect.escape else {})
