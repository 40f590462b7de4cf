"""Reading a whole file: pieces are cut on the caller's thread, and parsed and consumed on the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import pyarrow as pa

from accel.error import InputError
from accel.formats.compression import open_content
from accel.formats.csv.dialect import Dialect, Layout
from accel.formats.csv.faults import find_faults, refusal
from accel.formats.csv.header import read_header
from accel.formats.csv.parsing import parse
from accel.formats.csv.pieces import PIECE_BYTES, Piece, cut
from accel.parallel import core_count, ordered_map

Result = TypeVar("Result")

# Each thread holds several times a piece's size, so this is what bounds memory on a large machine.
_MOST_THREADS = 5


@dataclass(frozen=True)
class CsvFile:
    path: str
    layout: Layout
    header_end: int

    def map_tables(
        self,
        consume: Callable[[pa.Table], Result],
        *,
        progress: Callable[[int], object] = lambda file_position: None,
        piece_bytes: int = PIECE_BYTES,
    ) -> Iterator[Result]:
        """Call `consume` with the rows of each piece, on several threads. The results come in file order.

        `progress` gets the number of bytes done, counted in the file on disk. The first bad row raises
        InputError.
        """

        def work(piece: Piece) -> tuple[Result, int]:
            return consume(self._table(piece)), piece.file_position

        with open_content(self.path) as content:
            pieces = cut(content, self.layout.dialect, start=self.header_end, piece_bytes=piece_bytes)
            for oversize, run in groupby(pieces, lambda piece: len(piece.data) > PIECE_BYTES):
                threads = 1 if oversize else min(core_count(), _MOST_THREADS)
                for result, file_position in ordered_map(work, run, threads=threads):
                    progress(file_position)
                    yield result

    def _table(self, piece: Piece) -> pa.Table:
        table = parse(piece, self.layout)
        if table is not None:
            return table
        for fault in find_faults(piece, self.layout):
            raise refusal(self.path, piece, fault)
        raise InputError(f"{self.path}: the text after byte {piece.offset} cannot be read as rows.")


def open_csv(path: str, dialect: Dialect) -> CsvFile:
    """Read the header. The file is not kept open."""
    return CsvFile(path, *read_header(path, dialect))
