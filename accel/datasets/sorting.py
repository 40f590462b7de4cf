"""A stable sort of any number of rows, in bounded memory, on every core.

Rows are sorted a run at a time, and each run is spilled as small pages. Ordering all pages by their first rows cuts
the result into stretches that can be merged independently: a stretch needs its own pages, and from each run the one
page before them.

This is not left to DuckDB, whose sort needs memory in step with the size of a row. With 2.0.1 and a limit of 1 GiB it
fails on 400,000 rows of 4 kB, be they long texts or 500 numbers.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, groupby, islice

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import ordered_map
from accel.datasets.cutting import gathered, grouped, scale_for
from accel.datasets.spilling import spill_file

# Each thread holds a few times this much.
RUN_BYTES = 32 << 20
_PAGES_IN_A_RUN = 128
_MOST_RUNS_MERGED = 64


@dataclass(frozen=True)
class Order:
    """NaN is the highest number. A null is the highest date or time, and the lowest of anything else."""

    columns: Sequence[str]
    descending: bool = False

    def indices(self, table: pa.Table) -> pa.Array:
        """The row numbers in sorted order. Equal rows keep theirs, also when descending."""
        keys: list[pa.ChunkedArray] = []
        for values in table.select(list(self.columns)).columns:
            # Arrow puts NaN beside the nulls, wherever those go.
            if pa.types.is_floating(values.type) and pc.any(nan := pc.is_nan(values)).as_py():
                keys.append(nan)
            keys.append(values)
        direction = "descending" if self.descending else "ascending"
        sort_keys = [
            (str(number), direction, "at_end" if pa.types.is_temporal(key.type) != self.descending else "at_start")
            for number, key in enumerate(keys)
        ]
        return pc.sort_indices(pa.table(keys, names=[name for name, *_ in sort_keys]).combine_chunks(), sort_keys)

    def applied(self, table: pa.Table) -> pa.Table:
        return table.take(self.indices(table))


@dataclass(frozen=True, eq=False)
class _Page:
    run: int
    path: str
    index: int
    rows: int
    size: int


@dataclass(frozen=True)
class _Run:
    """Sorted rows on disk. `firsts` has the sort columns of each page's first row."""

    pages: list[_Page]
    firsts: pa.Table


@dataclass(frozen=True)
class _Stretch:
    """The rows of `pages` from the first row of `start` up to the first row of `stop`."""

    pages: list[_Page]
    start: _Page
    stop: _Page | None


def sorted_tables(
    tables: Iterable[pa.Table], order: Order, folder: str, *, run_bytes: int = RUN_BYTES
) -> Iterator[pa.Table]:
    """The rows in order. More than `run_bytes` of them spill to `folder`, which must serve one sort at a time."""
    unsorted = gathered(tables, run_bytes)
    head = list(islice(unsorted, 2))
    if len(head) < 2:
        yield from map(order.applied, head)
        return
    sorter = _Sorter(order, folder, run_bytes)
    runs = list(ordered_map(lambda table: sorter.spill([order.applied(table)]), chain(_drained(head), unsorted)))
    while len(runs) > _MOST_RUNS_MERGED:
        runs = [sorter.spill(sorter.merge(some)) for some in grouped(runs, lambda run: 1, _MOST_RUNS_MERGED)]
    yield from sorter.merge(runs)


def _drained(tables: list[pa.Table]) -> Iterator[pa.Table]:
    while tables:
        yield tables.pop(0)


class _Sorter:
    def __init__(self, order: Order, folder: str, run_bytes: int) -> None:
        self._order = order
        self._folder = folder
        self._run_bytes = run_bytes
        self._numbers = count()

    def spill(self, tables: Iterable[pa.Table]) -> _Run:
        run, pages, firsts = next(self._numbers), [], []
        for table in tables:
            path = os.path.join(self._folder, f"sort-{next(self._numbers)}.arrow")
            row_bytes = table.nbytes // table.num_rows + 1
            page_bytes = self._run_bytes // _PAGES_IN_A_RUN * scale_for(table.num_columns)
            batches = table.to_batches(max_chunksize=page_bytes // row_bytes + 1)
            starts, start = [], 0
            with spill_file(path, "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
                for index, batch in enumerate(filter(len, batches)):
                    before = file.tell()
                    writer.write_batch(batch)
                    pages.append(_Page(run, path, index, batch.num_rows, file.tell() - before))
                    starts.append(start)
                    start += batch.num_rows
            firsts.append(table.select(list(self._order.columns)).take(starts))
        return _Run(pages, pa.concat_tables(firsts))

    def merge(self, runs: Sequence[_Run]) -> Iterator[pa.Table]:
        yield from ordered_map(self._merged, self._stretches(runs))
        for path in {page.path for run in runs for page in run.pages}:
            os.unlink(path)

    def _stretches(self, runs: Sequence[_Run]) -> Iterator[_Stretch]:
        pages = [page for run in runs for page in run.pages]
        by_first_row = self._order.indices(pa.concat_tables(run.firsts for run in runs)).to_pylist()
        groups = list(grouped(by_first_row, lambda number: pages[number].size, self._run_bytes))
        reaching_in: dict[int, int] = {}
        for group, following in zip(groups, [*groups[1:], []], strict=True):
            # In the order of the input, which is what makes the merge stable.
            needed = [pages[number] for number in sorted([*reaching_in.values(), *group, *following[:1]])]
            yield _Stretch(needed, pages[group[0]], pages[following[0]] if following else None)
            reaching_in.update((pages[number].run, number) for number in group)

    def _merged(self, stretch: _Stretch) -> pa.Table:
        batches, first_rows, rows = [], {}, 0
        for path, pages in groupby(stretch.pages, lambda page: page.path):
            with pa.memory_map(path) as file:
                reader = pa.ipc.open_file(file)
                for page in pages:
                    batches.append(reader.get_batch(page.index))
                    first_rows[page] = rows
                    rows += page.rows
        table = pa.Table.from_batches(batches)
        indices = self._order.indices(table)
        start, stop = (
            pc.index(indices, first_rows[page]).as_py() if page else rows for page in (stretch.start, stretch.stop)
        )
        return table.take(indices[start:stop])
