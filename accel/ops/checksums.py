"""Checksums of rows that depend on their values alone, not on parts, column names or the widths of types."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.names import match_column
from accel.base.parallel import ordered_map
from accel.convert.texts import as_texts, concatenated, joined
from accel.datasets.cutting import recut
from accel.datasets.dataset import Dataset, spelled_alike
from accel.datasets.manifest import Column, null_run, pack_columns
from accel.datasets.sorting import RUN_BYTES, Order, sorted_tables
from accel.datasets.types import contiguous
from accel.identity.hashing import hash_bytes, hash_record
from accel.ops.rewriting import Rewriter
from accel.runtime.running_job import RunningJob

_HEX_DIGITS = 32


def link_sums(
    job: RunningJob, links: Sequence[Dataset], columns: Collection[str], *, sort: bool
) -> tuple[list[int], list[str]]:
    """Each link's checksum, and the names of the columns in them. A named column that a link lacks is null there."""
    links = spelled_alike(links)
    known = {name for link in links for name in link.manifest.by_name}
    chosen = sorted({match_column(name, known, links[-1].full_id) for name in columns}) if links else []
    rewriter = Rewriter(job, sum(link.manifest.rows for link in links))

    def link_sum(link: Dataset) -> int:
        own = link.manifest.by_name
        piece = [own.get(name) or _nulls_beside(link.manifest.columns[0], name) for name in chosen or sorted(own)]
        folder = job.scratch_folder() if sort else None
        inputs = [pack_columns(piece), sort]
        return int(job.memoise("checksum", inputs, lambda: str(checksum(rewriter.read(piece), sort_in=folder))))

    return [link_sum(link) for link in links], chosen or sorted(known)


def _nulls_beside(column: Column, name: str) -> Column:
    return replace(column, name=name, runs=[null_run(run.rows) for run in column.runs])


def checksum(tables: Iterable[pa.Table], *, sort_in: str | None, run_bytes: int = RUN_BYTES) -> int:
    """128 bits. With a folder to sort in, the order of the rows does not count."""
    rows = ordered_map(_row_texts, tables)
    if sort_in:
        rows = sorted_tables(rows, Order(["row"]), sort_in, run_bytes=run_bytes)
    digests = [hash_bytes(memoryview(concatenated(contiguous(table["row"]))).cast("B")) for table in recut(rows)]
    return _sum_of(digests)


def combined(sums: Sequence[int]) -> int:
    """The XOR of the sums, except that a repeated one does not cancel itself."""
    total = 0
    seen: dict[int, int] = {}
    for value in sums:
        seen[value] = seen.get(value, 0) + 1
        total ^= value if seen[value] == 1 else _sum_of([value, seen[value]])
    return total


def _sum_of(record: Sequence[object]) -> int:
    return int(hash_record("checksum", record)[:_HEX_DIGITS], 16)


def _row_texts(table: pa.Table) -> pa.Table:
    """A field is its length, a letter for its kind, and its text, so that no two rows can be confused."""
    pieces = []
    for values in map(contiguous, table.columns):
        texts = as_texts(values)
        is_text = values.type in (pa.string(), pa.binary())
        pieces += [
            pc.binary_length(texts).cast(pa.string()),
            pc.if_else(values.is_null(), "n", "t" if is_text else "v"),
        ]
        pieces.append(texts)
    return pa.table({"row": joined(*pieces).view(pa.binary())})
