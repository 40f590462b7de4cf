"""On a cluster, reading the chunks of a large CSV file on many workers.

The job cuts the file as ever, and notes where each chunk lies. Other processes read those bytes again, and do
with them what the job would have done. So the parts are the same.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import IO, Any, NamedTuple

from accel.base.errors import AccelError, InputError
from accel.datasets.rows import Progress, Result
from accel.identity.files import changed_while_read
from accel.identity.hashing import Digest, hash_bytes
from accel.readers.batches import FileBatch, Reader
from accel.readers.chunks import CHUNK_BYTES, Chunk, count_lines
from accel.readers.csv.reader import CsvFile
from accel.runtime.running_job import RunningJob

_CHUNKS_IN_A_SHARE = 3
_LEAST_BYTES = 2 * _CHUNKS_IN_A_SHARE * CHUNK_BYTES


class _Place(NamedTuple):
    offset: int
    size: int
    digest: Digest
    lines_before: int


def map_batches(
    job: RunningJob, reader: Reader, consume: Callable[[FileBatch], Result], progress: Progress
) -> Iterator[Result]:
    """What `reader.map` gives. Besides its value, `consume` may only write parts."""
    if job.spread_calls and isinstance(reader, CsvFile) and reader.top.source.size >= _LEAST_BYTES:
        with reader.top.source.open() as file:
            is_plain = isinstance(getattr(file, "raw", None), io.FileIO) and isinstance(file.name, str)
            if is_plain and (results := _spread(job, reader, file, consume)) is not None:
                return iter(results)
    return reader.map(consume, progress)


def _spread(
    job: RunningJob, reader: CsvFile, file: IO[bytes], consume: Callable[[FileBatch], Result]
) -> list[Result] | None:
    """None after any failure: reading the file in order then names its first fault."""
    assert job.spread_calls
    shares: list[list[_Place]] = []
    # The results of chunks that were done here, and the numbers of shares, in file order.
    stretches: list[list[Result] | int] = []
    try:
        for is_in_file, run in groupby(_placed(reader, file), lambda found: found[1] is not None):
            if not is_in_file:
                first, _, line = next(run)
                chunks = chain([first], (chunk for chunk, _, _ in run))
                stretches.append([*reader.map_from(chunks, line, consume, job.progress, is_top=not stretches)])
                continue
            places = [place for _, place, _ in run if place]
            for start in range(0, len(places), _CHUNKS_IN_A_SHARE):
                stretches.append(len(shares))
                shares.append(places[start : start + _CHUNKS_IN_A_SHARE])
    except AccelError:
        if not shares:
            raise
        return None
    size = reader.top.source.size
    work = partial(_read_share, reader, os.path.abspath(file.name), consume)
    done = job.spread_calls(work, shares, lambda count: job.progress(size * count // len(shares), size, "bytes"))
    if done is None:
        return None
    return [result for stretch in stretches for result in (done[stretch] if isinstance(stretch, int) else stretch)]


def _placed(reader: CsvFile, file: IO[bytes]) -> Iterator[tuple[Chunk, _Place | None, int]]:
    """Each chunk, its place, and the lines before it.

    A chunk has no place if the file does not hold its very bytes, as after decoding, or if it has more to it than
    those, as the first and the last have.
    """
    line = reader.heading.last_line
    for index, chunk in enumerate(reader.chunks()):
        offset, place = chunk.file_position - len(chunk.data), None
        if index and offset >= 0 and not (chunk.endless or chunk.unfinished):
            data = os.pread(file.fileno(), chunk.size, offset)
            if len(data) == chunk.size and chunk.data.startswith(data):
                place = _Place(offset, chunk.size, hash_bytes(data), line)
        yield chunk, place, line
        line += count_lines(chunk.data, 0, chunk.size) - 1


def _read_share(
    reader: CsvFile, path: str, consume: Callable[[FileBatch], Result], share: Sequence[Sequence[Any]]
) -> list[Result]:
    places = list(map(_Place._make, share))

    def chunks(file: IO[bytes]) -> Iterator[Chunk]:
        for place in places:
            data = os.pread(file.fileno(), place.size, place.offset)
            if hash_bytes(data) != place.digest:
                raise InputError(changed_while_read(path))
            yield Chunk(bytearray(data), place.size)

    with open(path, "rb") as file:
        return [*reader.map_from(chunks(file), places[0].lines_before, consume, is_top=False)]
