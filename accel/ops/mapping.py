"""Adding and replacing columns by SQL expressions, and filtering rows."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.names import find_column
from accel.datasets.manifest import null_run
from accel.datasets.parts import Part
from accel.datasets.rows import Piece, StoredRows
from accel.datasets.selections import Selection
from accel.identity.hashing import hash_record
from accel.ops.workbench import Pieces, Workbench, unpacked_part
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

    @property
    def reads(self) -> set[str]:
        """The columns that the expressions read, also by way of a copy."""
        found = {name for expression in self.expressions for name in expression.reads}
        for step in reversed(self.steps):
            if isinstance(step.value, str) and step.column in found:
                found.add(step.value)
        return found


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
    """Each piece is memoised on the columns that the expressions read."""
    return run_map(bench, plan_map(bench, rows.types, columns, where), rows, remember=True)


def run_map(bench: Workbench, plan: MapPlan, rows: StoredRows, *, remember: bool = False) -> StoredRows:
    computed = {name: kind for name, kind in plan.types.items() if name not in plan.lent}
    pieces, write_part = Pieces(bench.job, rows, plan.reads, remember=remember), bench.job.write_part
    recipe = hash_record(
        "map",
        [list(map(astuple, plan.steps)), plan.where and astuple(plan.where), plan.steps_before_where, list(computed)],
    )

    def work(_: int, piece: Piece) -> tuple[Part, Selection | None]:
        values, mask = _computed(bench, plan, piece)
        table = pa.table({name: results.narrowed(values[name], kind) for name, kind in computed.items()})
        new = write_part(table) if table.num_rows else dict.fromkeys(computed, null_run(0))
        return new, None if mask is None else Selection.of(mask, write_part)

    done = pieces.each("map", lambda place: recipe + pieces.all[place].content, work) if plan.expressions else []
    selections = [Selection(*kept) for _, kept in done] if plan.where else None
    kept = rows.columns if selections is None else pieces.kept(selections, dict.fromkeys(plan.lent.values()))
    old = {column.name: column for column in kept}
    new = {it.name: it for it in results.result_columns([unpacked_part(part) for part, _ in done], computed.items())}
    columns = [new[name] if name in new else replace(old[plan.lent[name]], name=name) for name in plan.types]
    return pieces.result(columns, selections, changed={step.column for step in plan.steps})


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
