"""Reading CSV in units other than a file: a large file's sections each alone, and small files together.

Both give the very rows that reading each whole file gives.
"""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import InputError
from accel.datasets.origins import Origin
from accel.datasets.rows import Progress, Result, no_progress
from accel.identity.files import changed_while_read
from accel.identity.hashing import Digest, hash_bytes
from accel.readers.batches import FileBatch
from accel.readers.chunks import Chunk, count_lines
from accel.readers.csv.reader import CsvFile
from accel.readers.decoding import RAW
from accel.readers.footers import FooterRules, rows_of
from accel.readers.headings import SAMPLE_ROWS


class _Place(NamedTuple):
    """A chunk is the line end `first`, the bytes at `offset`, and the line end `last`. It comes below `line`."""

    first: int
    offset: int
    size: int
    last: int
    digest: Digest
    line: int
    unfinished: bool

    def read(self, file: CsvFile) -> Chunk:
        data = bytearray(self.size)
        with file.top.source.open() as raw:
            raw.seek(self.offset)
            raw.readinto(memoryview(data)[1:-1])
        data[0], data[-1] = self.first, self.last
        if hash_bytes(memoryview(data)) != self.digest:
            raise InputError(changed_while_read(file.top.source.name))
        return Chunk(data, self.size, self.offset + self.size, unfinished=self.unfinished)


def sections_of(file: CsvFile) -> list[dict[str, Any]]:
    """As JSON-like data. With the options, each but the last determines its rows: that one may hold the file's totals.

    A file that only grew keeps all but its last. There are none unless the text is the very bytes on disk.
    """
    top, line = file.top, file.heading.last_line
    with top.source.content() as content:
        if content.is_compressed or top.stand_ins or top.source.is_member:
            return []
        offset = sum(map(len, top.lines[:line])) + 3 * (content.read(3) == codecs.BOM_UTF8)
    places = []
    with closing(file.chunks()) as chunks:
        for chunk in chunks:
            if chunk.endless or top.encoding.name not in (None, "utf-8", RAW):
                return []
            data, size = chunk.data, chunk.size
            digest = hash_bytes(memoryview(data)[:size])
            places.append(_Place(data[0], offset, size, data[size - 1], digest, line, chunk.unfinished))
            offset, line = offset + size - 1, line + count_lines(data, 0, size) - 1
    # The last section must have all of the footer.
    last = max((at for at, place in enumerate(places) if line - place.line >= SAMPLE_ROWS), default=0)
    runs = [*([place] for place in places[:last]), places[last:]]
    layout = hash_bytes(b"".join(top.lines))
    sections: list[dict[str, Any]] = [
        {"layout": layout, "places": list(map(list, run)), "is_top": run is runs[0]} for run in runs
    ]
    sections[-1]["details"] = file.details
    return sections


def line_above(section: Mapping[str, Any]) -> int:
    return _Place._make(section["places"][0]).line


@dataclass(frozen=True)
class Section:
    """The Reader for one of `sections_of(file)`. Only the last has the file's details."""

    file: CsvFile
    section: Mapping[str, Any]

    @property
    def types(self) -> Mapping[str, str]:
        return self.file.types

    @property
    def origin(self) -> Origin:
        return self.file.origin

    @property
    def details(self) -> Mapping[str, str]:
        return dict(self.section.get("details", {}))

    def map(self, consume: Callable[[FileBatch], Result], progress: Progress = no_progress) -> Iterator[Result]:
        places = list(map(_Place._make, self.section["places"]))
        chunks = (place.read(self.file) for place in places)
        is_top, is_end = self.section["is_top"], "details" in self.section
        return self.file.map_from(chunks, places[0].line, consume, is_top=is_top, is_end=is_end)


class Together(NamedTuple):
    """The rows of consecutive files, of which each has so many, and what each has above them.

    The lines are those in their own files.
    """

    batch: FileBatch
    counts: Sequence[int]
    skipped: Sequence[pa.Table]


def likeness(file: CsvFile) -> object:
    """Equal for files that can be read together, given the same options."""
    return file.layout.dialect, file.layout.names, file.layout.surplus, [row.cells for row in file.heading.header]


def read_together(files: Sequence[CsvFile]) -> Iterator[Together | None]:
    """For files that are alike, in order. None stands for a file that has more than rows, and must be read alone.

    Each call of the parser has a fixed cost that is several times that of a small file's rows.
    """
    yield from _together(files, list(map(_only_chunk, files)))


def _only_chunk(file: CsvFile) -> bytes | None:
    """Without its leading line end."""
    if file.top.complete:
        text = b"".join(file.top.lines[file.heading.last_line :]).rstrip(b"\r\n")
        return text and text + b"\n"
    with closing(file.chunks()) as chunks:
        first, *more = islice(chunks, 2)
    return None if more or first.endless else bytes(first.data[1:])


def _together(files: Sequence[CsvFile], texts: Sequence[bytes | None]) -> Iterator[Together | None]:
    if len(files) < 2:
        yield from [None] * len(files)
        return
    found = None if None in texts else _parsed(files, [text or b"" for text in texts])
    if not found:
        # Halving finds the odd files at little cost to the others.
        for half in slice(len(files) // 2), slice(len(files) // 2, None):
            yield from _together(files[half], texts[half])
    elif odd := _with_footers(files, found):
        for before, at in pairwise([-1, *odd, len(files)]):
            yield from _together(files[before + 1 : at], texts[before + 1 : at])
            yield from [None] * (at < len(files))
    else:
        yield found


def _parsed(files: Sequence[CsvFile], texts: Sequence[bytes]) -> Together | None:
    data = bytearray().join([b"\n", *texts])
    with suppress(InputError):
        (batch,) = files[0].map_from([Chunk(data, len(data))], 0, lambda batch: batch, is_top=False, is_end=False)
        above = list(accumulate((count_lines(text, 0, len(text)) for text in texts), initial=0))
        # A quote that one file leaves open could take in the start of the next.
        starts = pc.index_in(pc.add(pa.array(above), 1), batch.lines).to_pylist()
        starts = [batch.table.num_rows if line == above[-1] else row for line, row in zip(above, starts, strict=True)]
        if not (batch.skipped.num_rows or batch.bad.num_rows or None in starts):
            counts = [stop - start for start, stop in pairwise(starts)]
            shifts = pa.array([file.heading.last_line - line for file, line in zip(files, above, strict=False)])
            lines = pc.add(batch.lines, repeated(shifts, counts))
            return Together(FileBatch(batch.table, lines), counts, [it.top.skipped(it.heading) for it in files])
    return None


def _with_footers(files: Sequence[CsvFile], found: Together) -> list[int]:
    """The places of the files whose last row may be no data."""
    ends = {at: end - 1 for at, end in enumerate(accumulate(found.counts)) if found.counts[at]}
    places = pa.array(ends.values(), pa.int64())
    rows = rows_of(found.batch.table.take(places), pc.take(found.batch.lines, places))
    totals = files[0].layout.options.heading.totals
    return [
        at
        for at, row in zip(ends, rows, strict=True)
        if FooterRules("", files[at].heading.body, totals).may_end_with(row)
    ]


def repeated(values: pa.Array, counts: Sequence[int]) -> pa.Array:
    """Each value so many times."""
    offsets = pa.array(accumulate(counts, initial=0), pa.int32())
    return values.take(pa.ListArray.from_arrays(offsets, pa.nulls(sum(counts))).value_parent_indices())
