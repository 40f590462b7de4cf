"""Reading a dataset's rows as Arrow tables, a bounded block at a time."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

import pyarrow as pa

from accel.datasets import parquet
from accel.datasets.manifest import Column, Run
from accel.datasets.types import arrow_type
from accel.error import StoreError
from accel.identity.hashing import Digest
from accel.store import soundness
from accel.store.store import Store


@dataclass(frozen=True)
class Block:
    """Consecutive rows that lie within one part in every column. `runs` are those parts, for their bounds."""

    first_row: int
    rows: int
    runs: Sequence[Run]
    offsets: Sequence[int]
    _reader: "_Reader"

    def read(self, *, keep_dictionaries: bool = False) -> pa.Table:
        """Safe from any thread. `keep_dictionaries` lets repetitive text stay dictionary encoded."""
        return self._reader.read(self, self.offsets, keep_dictionaries)


def blocks(
    store: Store, columns: Sequence[Column], start: int, stop: int, *, cut_at: Sequence[int] = ()
) -> list[Block]:
    """The rows from `start` up to `stop`, cut wherever any of the columns moves to another part."""
    starts = [list(accumulate((run.rows for run in column.runs), initial=0)) for column in columns]
    cuts = sorted({start, stop, *(row for rows in (*starts, cut_at) for row in rows if start < row < stop)})
    reader = _Reader(store, columns, share_parts=any(rows != starts[0] for rows in starts))
    found = []
    for first, end in pairwise(cuts):
        indexes = [bisect_right(rows, first) - 1 for rows in starts]
        runs = [column.runs[index] for column, index in zip(columns, indexes, strict=True)]
        offsets = [first - rows[index] for rows, index in zip(starts, indexes, strict=True)]
        found.append(Block(first, end - first, runs, offsets, reader))
    return found


class _Reader:
    def __init__(self, store: Store, columns: Sequence[Column], *, share_parts: bool) -> None:
        self._store = store
        self._names = [column.name for column in columns]
        self._types = [arrow_type(column.type) for column in columns]
        # Where columns are cut differently, one part serves several blocks in a row.
        layers = len({column.runs[0].part for column in columns if column.runs})
        self._decoded = lru_cache(maxsize=2 * layers if share_parts else 0)(self._decode)

    def read(self, block: Block, offsets: Sequence[int], keep_dictionaries: bool) -> pa.Table:
        fields: dict[Digest, dict[str, None]] = {}
        for run in block.runs:
            if run.part:
                fields.setdefault(run.part, {})[run.field] = None
        tables = {part: self._decoded(part, tuple(names), keep_dictionaries) for part, names in fields.items()}
        arrays = []
        for run, offset, wanted in zip(block.runs, offsets, self._types, strict=True):
            values = tables[run.part][run.field].slice(offset, block.rows) if run.part else pa.nulls(block.rows, wanted)
            stored = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
            # Arrow refuses any large integer as a float. Whoever widened the column has checked that these fit.
            safe = wanted != pa.float64()
            arrays.append(values if stored == wanted else values.cast(stored).cast(wanted, safe=safe))
        return pa.Table.from_arrays(arrays, names=self._names)

    def _decode(self, part: Digest, fields: tuple[str, ...], keep_dictionaries: bool) -> pa.Table:
        path = self._store.part_path(part)
        try:
            return parquet.decode(path, fields, keep_dictionaries=keep_dictionaries)
        except (OSError, pa.ArrowInvalid) as error:
            # SQL would go on trusting it.
            soundness.forget(path)
            raise StoreError(f"The part {path} is damaged: {error}") from None
