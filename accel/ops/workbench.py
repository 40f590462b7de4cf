"""What the steps that go row by row share: a job's DuckDB, working on every piece, and joining what links gave."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Protocol, Self

import pyarrow as pa

from accel.datasets.combining import Columns, common_type, rows_in, stacked
from accel.datasets.manifest import Column, pack_columns, unpack_columns
from accel.datasets.origins import MOST_RUNS
from accel.datasets.parts import Part
from accel.datasets.rows import Piece, Result, StoredRows
from accel.sql.connection import Connection
from accel.sql.expressions import Expression, RowFailure, compile_expression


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
        """`compile_expression`, once for all of the job's links."""
        if (key := (label, sql, condition, *types.items())) not in self._expressions:
            self._expressions[key] = compile_expression(self.connection, label, sql, types, condition=condition)
        return self._expressions[key]

    def evaluate(self, expression: Expression, piece: Piece) -> pa.ChunkedArray:
        """From any thread."""
        with self.connection.twin() as connection:
            return expression.evaluate(connection, piece.coded, piece.rows)

    def map(self, work: Callable[[Piece], Result], rows: StoredRows, needed: Collection[str]) -> list[Result]:
        """`work` on each piece, on every core. A RowFailure that counts rows in its piece gets its file and line."""

        def placed(piece: Piece) -> Result:
            try:
                return work(piece)
            except RowFailure as failure:
                raise failure.among(rows, piece.first_row) from None

        return list(rows.map(placed, lambda done, total, _: self.job.progress(done, total), needed=needed))


@dataclass(frozen=True)
class Share:
    """What became of one link. `spans` are the first stretches of its rows that were kept."""

    columns: Columns
    spans: Sequence[Sequence[int]] = ()

    def packed(self) -> dict[str, Any]:
        return {**pack_columns(self.columns), "spans": self.spans[:MOST_RUNS]}

    @classmethod
    def unpacked(cls, packed: Mapping[str, Any]) -> Self:
        return cls(unpack_columns(packed), packed["spans"])


def rows_from(rows: StoredRows, shares: Sequence[Share], *, changed: Collection[str | None] = ()) -> StoredRows:
    """From a share for each link. One link passes on its origin, and its slices unless a row went or a key changed."""
    columns = end_to_end([share.columns for share in shares])
    made = StoredRows(rows.store, columns, rows_in(columns), rows.origin, caption=rows.caption)
    if len(shares) == 1:
        made = replace(made, origin=rows.origin.keeping(shares[0].spans, made.count))
    if made.count != rows.count or rows.slice_rows is None:
        return made
    return replace(made, hashlabel=None if rows.hashlabel in changed else rows.hashlabel, slice_rows=rows.slice_rows)


def end_to_end(shares: Sequence[Columns]) -> list[Column]:
    """Types differ between shares only where wide integers fitted int64 in some of them."""

    def wider(one: Column, other: Column) -> Column:
        kind = common_type(one.type, other.type) or other.type
        return replace(one, type=kind, none_support=one.none_support or other.none_support)

    if len(shares) == 1:
        return list(shares[0])
    return list(stacked(shares, [reduce(wider, columns) for columns in zip(*shares, strict=True)]))
