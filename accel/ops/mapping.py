"""Adding and replacing columns by SQL expressions, and filtering rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.names import find_column
from accel.datasets.manifest import null_run, pack_columns
from accel.datasets.origins import Span
from accel.datasets.parts import Part, columns_over
from accel.datasets.rows import Piece, StoredRows
from accel.ops.workbench import Share, Workbench, rows_from
from accel.sql import results
from accel.sql.connection import SqlError
from accel.sql.expressions import Expression, RowFailure
from accel.sql.spelling import only_name


@dataclass(frozen=True)
class _Step:
    """Sets `column` to an expression's values, or to those of the column named by a plain string."""

    column: str
    value: Expression | str


@dataclass(frozen=True, kw_only=True)
class MapPlan:
    """`types` has every column of the result. `lent` names the source's column for those that only repeat one."""

    steps: Sequence[_Step]
    where: Expression | None
    # The filter runs as early as it can, so that it guards the later steps from the rows that it drops.
    steps_before_where: int
    types: Mapping[str, str]
    lent: Mapping[str, str]

    @property
    def expressions(self) -> list[Expression]:
        values = [*(step.value for step in self.steps), self.where]
        return [value for value in values if isinstance(value, Expression)]


def plan_map(bench: Workbench, source: Mapping[str, str], columns: Mapping[str, str], where: str | None) -> MapPlan:
    """Check everything against the source's column types, before a row is read.

    Each expression sees the columns before it. `where` sees the source's columns as they were, and the added ones.
    """
    types, lent, steps = dict(source), {name: name for name in source}, []
    for typed, sql in columns.items():
        if not isinstance(sql, str):
            raise SqlError(f"Column {typed!r} needs an SQL expression as text, not {sql!r}.")
        name = typed if (existing := find_column(typed, types)) is None else existing
        word = only_name(sql)
        if word is not None and (copied := find_column(word, types)) is not None:
            steps.append(_Step(name, copied))
            types[name], origin = types[copied], lent.get(copied)
        else:
            expression = bench.expression(f"column {name!r}", sql, types)
            steps.append(_Step(name, expression))
            types[name], origin = expression.type, None
        lent.pop(name, None)
        lent.update({} if origin is None else {name: origin})
    condition, before = None, 0
    if where:
        condition = bench.expression("where", where, {**types, **source}, condition=True)
        added = set(condition.reads) - source.keys()
        before = max((count for count, step in enumerate(steps, 1) if step.column in added), default=0)
    return MapPlan(steps=steps, where=condition, steps_before_where=before, types=types, lent=lent)


def map_rows(bench: Workbench, rows: StoredRows, columns: Mapping[str, str], where: str | None) -> StoredRows:
    """Each link is memoised on its own content."""
    plan = cache(lambda: plan_map(bench, rows.types, columns, where))

    def share_of(link: StoredRows) -> Share:
        content = [pack_columns(link.columns), list(columns.items()), where]
        return Share.unpacked(bench.job.memoise("map", content, lambda: _mapped(bench, plan(), link).packed()))

    changed = {find_column(name, rows.types) for name in columns}
    return rows_from(rows, list(map(share_of, rows.links)), changed=changed)


def run_map(bench: Workbench, plan: MapPlan, rows: StoredRows) -> StoredRows:
    """Nothing is memoised."""
    return rows_from(rows, [_mapped(bench, plan, rows)], changed={step.column for step in plan.steps})


def _mapped(bench: Workbench, plan: MapPlan, rows: StoredRows) -> Share:
    needed = {name for expression in plan.expressions for name in expression.reads}
    for step in reversed(plan.steps):
        if isinstance(step.value, str) and step.column in needed:
            needed.add(step.value)
    computed = {name: kind for name, kind in plan.types.items() if name not in plan.lent}
    if plan.where:
        rows = rows.select([name for name in rows.types if name in needed or name in plan.lent.values()])

    def work(piece: Piece) -> tuple[Part, Part, list[Span]]:
        values, mask = _computed(bench, plan, piece)
        table = pa.table({name: results.narrowed(values[name], kind) for name, kind in computed.items()})
        new = bench.job.write_part(table) if table.num_rows else dict.fromkeys(computed, null_run(0))
        return (new, {}, []) if mask is None else (new, piece.kept(mask, bench.job.write_part), piece.spans(mask))

    done = bench.map(work, rows, needed) if plan.expressions else []
    kept = columns_over([old for _, old, _ in done], rows.types) if plan.where else rows.columns
    spans = [span for _, _, own in done for span in own] if plan.where else [(0, rows.count)]
    old = {column.name: column for column in kept}
    new = {column.name: column for column in results.result_columns([new for new, _, _ in done], computed.items())}
    return Share([new[name] if name in new else replace(old[plan.lent[name]], name=name) for name in plan.types], spans)


def _computed(bench: Workbench, plan: MapPlan, piece: Piece) -> tuple[dict[str, pa.ChunkedArray], pa.Array | None]:
    """The values of the rows that are kept, and which rows those are."""
    values, rows, mask = dict(piece.coded), piece.rows, None
    with bench.connection.twin() as connection:
        try:
            for place, step in enumerate([*plan.steps, None]):
                if plan.where and place == plan.steps_before_where:
                    mask = plan.where.evaluate(connection, values | piece.coded, rows).combine_chunks()
                    values, rows = {name: own.filter(mask) for name, own in values.items()}, mask.true_count
                if step and isinstance(step.value, Expression):
                    values[step.column] = step.value.evaluate(connection, values, rows)
                elif step and step.value in values:
                    values[step.column] = values[str(step.value)]
        except RowFailure as failure:
            row = failure.row if mask is None else pc.indices_nonzero(mask)[failure.row].as_py()
            raise RowFailure(row, failure.cause) from None
    return values, mask
