"""Reading a whole file: pieces are cut on the caller's thread, and parsed and consumed on the others."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from accel.readers.batches import NOTHING_ASIDE, Batch, Progress, Result, no_progress
from accel.readers.csv.dialect import CsvOptions, Layout
from accel.readers.csv.faults import readable
from accel.readers.csv.header import describe, read_layout
from accel.readers.csv.parsing import parse
from accel.readers.csv.pieces import PIECE_BYTES, WIDE_COLUMNS, WIDE_PIECE_BYTES, Piece, map_pieces
from accel.readers.csv.top import Top, read_top
from accel.readers.decoding import DEFAULT_ENCODINGS, RAW, Encoding
from accel.readers.files import InputFile
from accel.readers.headings import Heading
from accel.readers.trimming import Trimmer


@dataclass(frozen=True)
class CsvFile:
    top: Top
    layout: Layout
    heading: Heading

    @property
    def types(self) -> dict[str, str]:
        return dict.fromkeys(self.layout.names, "bytes" if self.layout.options.encoding == RAW else "unicode")

    @property
    def details(self) -> dict[str, str]:
        dialect = describe(self.layout.dialect, self.layout.options)
        return {"Encoding": str(self.top.encoding), **dialect, **self.heading.details}

    def map(
        self, consume: Callable[[Batch], Result], progress: Progress = no_progress, *, piece_bytes: int | None = None
    ) -> Iterator[Result]:
        with closing(self.pieces(piece_bytes)) as pieces:
            yield from self.map_from(pieces, self.heading.last_line, consume, progress, is_top=True)

    def pieces(self, piece_bytes: int | None = None) -> Generator[Piece, None, None]:
        return self.top.pieces_below(
            self.heading.last_line,
            self.layout.dialect,
            piece_bytes=piece_bytes or (WIDE_PIECE_BYTES if self.layout.width > WIDE_COLUMNS else PIECE_BYTES),
            allow_bad=self.layout.options.allow_bad,
        )

    def map_from(
        self,
        pieces: Iterable[Piece],
        line: int,
        consume: Callable[[Batch], Result],
        progress: Progress = no_progress,
        *,
        is_top: bool,
    ) -> Iterator[Result]:
        """`map` for consecutive pieces below `line`. Those at the top take along what was skipped above them."""
        trimmer = self._trimmer
        return map_pieces(
            self.top.source,
            pieces,
            partial(parse, layout=self.layout),
            lambda batch: consume(self._restored(trimmer.trimmed(batch))),
            lines_before=line,
            skipped=self.top.skipped(self.heading) if is_top else NOTHING_ASIDE,
            progress=progress,
        )

    @cached_property
    def _trimmer(self) -> Trimmer:
        options, separator = self.layout.options.heading, self.layout.dialect.separator
        return Trimmer(self.top.source.name, self.heading, options, self._map_untrimmed, separator)

    def _map_untrimmed(self, consume: Callable[[Batch], Result]) -> Iterator[Result]:
        read = partial(parse, layout=self.layout)
        with closing(self.pieces()) as pieces:
            yield from map_pieces(self.top.source, pieces, read, consume, lines_before=self.heading.last_line)

    def _restored(self, batch: Batch) -> Batch:
        """With the file's own characters in place of those that stood in for the parser."""
        tables = [batch.table, batch.skipped, batch.bad]
        for original, stand_in in reversed(self.layout.options.stand_ins()):
            put_back = partial(pc.replace_substring, pattern=stand_in)
            cells = pa.table([put_back(it, replacement=original) for it in tables[0].columns], tables[0].schema)
            text = readable(original)
            tables = [cells, *(it.set_column(1, "data", put_back(it["data"], replacement=text)) for it in tables[1:])]
        return Batch(tables[0], batch.lines, *tables[1:])


def open_csv(source: InputFile, options: CsvOptions, encodings: Sequence[str] = DEFAULT_ENCODINGS) -> CsvFile:
    """Learn the layout. The file is not kept open."""
    heading, encoding = options.heading, Encoding(options.encoding, encodings)
    top = read_top(source, encoding, options.stand_ins(), lines=heading.sample_lines, at_least=heading.skip_lines or 0)
    return CsvFile(top, *read_layout(top, options))
