"""Going through a link's rows block by block, on every core, and keeping some of them."""

import contextlib
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import ordered_map, unlocked_cached_property
from accel.datasets.manifest import Column, Run, null_run
from accel.datasets.origins import MOST_RUNS
from accel.datasets.parts import Part
from accel.datasets.reading import Block, blocks
from accel.sql.connection import Connection
from accel.sql.distinct_values import CodedExpression, plain
from accel.sql.expressions import Expression, compile_expression
from accel.sql.views import Source

Result = TypeVar("Result")
WritePart = Callable[[pa.Table], Part]
Span = tuple[int, int]

_NO = pa.array([False])


class Host(Protocol):
    """What is needed of a running job."""

    def write_part(self, table: pa.Table) -> Part: ...
    def progress(self, done: float, total: float) -> None: ...
    def scratch_folder(self) -> str: ...
    def memoise(self, step: str, inputs: Any, compute: Callable[[], Any]) -> Any: ...


class Workbench(contextlib.ExitStack):
    """A job and its DuckDB, which opens on first use, so that memoised work never pays for it."""

    def __init__(self, job: Host) -> None:
        super().__init__()
        self.job = job
        self._expressions: dict[tuple[object, ...], Expression] = {}

    @cached_property
    def connection(self) -> Connection:
        """For expressions. It has no threads of its own: each twin computes on the thread that calls it."""
        return self.enter_context(Connection(spill=self.job.scratch_folder(), threads=1))

    def expression(self, label: str, sql: str, types: Mapping[str, str], *, condition: bool = False) -> Expression:
        """`compile_expression`, once for all of the job's sources. It takes a piece's `coded` columns too."""
        if (key := (label, sql, condition, *types.items())) not in self._expressions:
            compiled = compile_expression(self.connection, label, sql, types, condition=condition)
            self._expressions[key] = CodedExpression(**vars(compiled))
        return self._expressions[key]

    def each(self, work: Callable[["Piece"], Result], source: Source, needed: Collection[str]) -> list[Result]:
        """`work` on each piece of the source, on every core. The results are in order."""
        waiting = deque(pieces_of(source, needed))
        ends = [piece.first_row + piece.rows for piece in waiting]
        # Taken off the queue, so that each piece's values are freed once it is done.
        taken = (waiting.popleft() for _ in ends)
        results = []
        for result, end in zip(ordered_map(work, taken), ends, strict=True):
            results.append(result)
            self.job.progress(end, source.rows)
        return results


@dataclass(frozen=True)
class Piece:
    """The same rows as two blocks: the columns that decide what is kept, and the others, which may go unread."""

    names: Sequence[str]
    needed: Block
    others: Block

    @property
    def first_row(self) -> int:
        return self.needed.first_row

    @property
    def rows(self) -> int:
        return self.needed.rows

    @unlocked_cached_property
    def coded(self) -> dict[str, pa.ChunkedArray]:
        """The needed columns, with repetitive text still dictionary encoded."""
        return dict(zip(self.names, self.needed.read(keep_dictionaries=True).columns, strict=False))

    @unlocked_cached_property
    def values(self) -> dict[str, pa.ChunkedArray]:
        """Of the needed columns."""
        return {name: plain(values) for name, values in self.coded.items()}

    @unlocked_cached_property
    def table(self) -> pa.Table:
        return pa.Table.from_arrays([*self.values.values(), *self.others.read().columns], names=list(self.names))

    def spans(self, mask: pa.Array) -> list[Span]:
        """The first stretches of rows that `mask` picks, counted in the link."""
        edges = pc.not_equal(pa.concat_arrays([_NO, mask]), pa.concat_arrays([mask, _NO]))
        rows = [self.first_row + row for row in pc.indices_nonzero(edges)[: 2 * MOST_RUNS].to_pylist()]
        return list(zip(rows[::2], rows[1::2], strict=True))

    def kept(self, mask: pa.Array, write_part: WritePart) -> Part:
        """The rows that `mask` picks. Whole parts are lent, not written again."""
        runs: list[Run] = [*self.needed.runs, *self.others.runs]
        count = mask.true_count
        if not count:
            return dict.fromkeys(self.names, null_run(0))
        if count == self.rows and all(run.rows == count for run in runs):
            return dict(zip(self.names, runs, strict=True))
        return write_part(self.table.filter(mask))


def pieces_of(source: Source, needed: Collection[str]) -> list[Piece]:
    cuts = list({row for column in source.columns for row in accumulate(run.rows for run in column.runs)})
    first: list[Column] = [column for column in source.columns if column.name in needed]
    rest: list[Column] = [column for column in source.columns if column.name not in needed]
    names = [column.name for column in (*first, *rest)]
    halves = (blocks(source.store, columns, 0, source.rows, cut_at=cuts) for columns in (first, rest))
    return [Piece(names, *pair) for pair in zip(*halves, strict=True)]
