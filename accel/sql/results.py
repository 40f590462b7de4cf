"""What DuckDB gives, in the types that a dataset holds or that can be printed."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import ordered_map
from accel.convert.texts import as_texts, constant
from accel.datasets.cutting import recut
from accel.datasets.manifest import Column
from accel.datasets.parts import Part, columns_over
from accel.datasets.types import arrow_type
from accel.sql.connection import SqlError

# Sums of integers have 128 bits. They travel as decimals, and a column of them is int64 if its values fit.
WIDE_INTEGER = "decimal(38,0) or int64"
WIDE_SQL = "DECIMAL(38,0)"

# For each SQL type, the column type and the SQL type to cast to first.
_STORED = {
    "VARCHAR": ("unicode", ""),
    "JSON": ("json", ""),
    "BLOB": ("bytes", ""),
    "BOOLEAN": ("bool", ""),
    "INTEGER": ("int32", ""),
    "BIGINT": ("int64", ""),
    "FLOAT": ("float32", ""),
    "DOUBLE": ("float64", ""),
    "DATE": ("date", ""),
    "TIME": ("time", ""),
    "TIMESTAMP": ("datetime", ""),
    "TIMESTAMP WITH TIME ZONE": ("datetimetz", ""),
    "UINTEGER": ("int64", "BIGINT"),
    **dict.fromkeys(("TINYINT", "SMALLINT", "UTINYINT", "USMALLINT"), ("int32", "INTEGER")),
    **dict.fromkeys(("UBIGINT", "HUGEINT", "UHUGEINT"), (WIDE_INTEGER, WIDE_SQL)),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS"), ("datetime", "TIMESTAMP")),
    **dict.fromkeys(("UUID", "ENUM", "BIT", '"NULL"'), ("unicode", "VARCHAR")),
}
_NESTED = ("STRUCT", "MAP", "UNION", "TUPLE")
_INT64 = range(-(2**63), 2**63)
# DuckDB's endless dates, which to Arrow are just the largest numbers.
_DATE_LIMIT = 2**31 - 1
_TIMESTAMP_LIMIT = 2**63 - 1


def stored_as(subject: str, sql_type: str, expression: str) -> tuple[str, str]:
    """The column type for a result, and the SQL that gives it. Refuses what would lose something."""
    if found := _simple(sql_type):
        return found[0], f"CAST({expression} AS {found[1]})" if found[1] else expression
    remedy = "Cast it, for example with ::text."
    if _is_nested(sql_type):
        remedy = "Wrap it in to_json(...), or pick one element."
    elif sql_type == "INTERVAL":
        remedy = "Use epoch(...) for seconds, date_diff('day', a, b) for days, or ::text."
    raise SqlError(f"{subject} would be {sql_type}, which a dataset cannot hold.", remedy=remedy)


def travel_type(column_type: str) -> pa.DataType:
    """The Arrow type in which DuckDB gives what `stored_as` calls so."""
    return pa.decimal128(38, 0) if column_type == WIDE_INTEGER else arrow_type(column_type)


def printed_as(sql_type: str, expression: str) -> tuple[str, str]:
    """Like `stored_as`, but nested values become JSON, and any other stranger becomes text."""
    if _is_nested(sql_type):
        return "json", f"to_json({expression})"
    if sql_type in ("HUGEINT", "UHUGEINT", "BIGNUM"):
        # As JSON, so that all 39 digits stay a number.
        return "json", f"CAST({expression} AS VARCHAR)"
    return stored_as("", sql_type, expression) if _simple(sql_type) else ("unicode", f"CAST({expression} AS VARCHAR)")


def _simple(sql_type: str) -> tuple[str, str] | None:
    if _is_nested(sql_type):
        return None
    base = sql_type.partition("(")[0].partition(" COLLATE ")[0]
    return (sql_type.lower(), "") if base == "DECIMAL" else _STORED.get(base)


def _is_nested(sql_type: str) -> bool:
    return sql_type.endswith("]") or sql_type.startswith(_NESTED)


def stored_parts(
    batches: Iterable[pa.RecordBatch], types: Mapping[str, str], write_part: Callable[[pa.Table], Part]
) -> list[Part]:
    def write(table: pa.Table) -> Part:
        for name, values in zip(types, table.columns, strict=True):
            refuse_infinities(f"Column {name!r}", values)
        return write_part(pa.Table.from_arrays(list(map(narrowed, table.columns, types.values())), names=list(types)))

    return list(ordered_map(write, recut(batches)))


def refuse_infinities(subject: str, values: pa.Array | pa.ChunkedArray) -> None:
    if _infinities(values) is not None:
        raise SqlError(
            f"{subject} has an infinite date, which a dataset cannot hold.", remedy="Use NULL or a far date."
        )


def narrowed(values: pa.ChunkedArray, column_type: str) -> pa.ChunkedArray:
    """A part's values, as int64 if they are wide integers that fit."""
    if column_type == WIDE_INTEGER and all(
        bound is None or int(bound) in _INT64 for bound in pc.min_max(values).as_py().values()
    ):
        return values.cast(pa.int64())
    return values


def result_columns(parts: Sequence[Part], types: Iterable[tuple[str, str]]) -> list[Column]:
    """Columns over parts whose values went through `narrowed`."""

    def settled(name: str, column_type: str) -> str:
        if column_type != WIDE_INTEGER:
            return column_type
        # A decimal's bound is a tagged map, and an integer's is itself.
        return WIDE_SQL.lower() if any(isinstance(part[name].low, dict) for part in parts) else "int64"

    return columns_over(parts, {name: settled(name, column_type) for name, column_type in types})


def _infinities(values: pa.Array | pa.ChunkedArray) -> pa.Array | None:
    """Their signs, with 0 elsewhere. None if there are none."""
    is_date = pa.types.is_date32(values.type)
    if not (is_date or pa.types.is_timestamp(values.type)):
        return None
    numbers = values.cast(pa.int32() if is_date else pa.int64())
    endless = pc.greater_equal(pc.abs(numbers), constant(_DATE_LIMIT if is_date else _TIMESTAMP_LIMIT))
    return pc.if_else(endless, pc.sign(numbers), 0) if pc.any(endless).as_py() else None


def with_infinities_spelled(values: pa.Array) -> pa.Array:
    """Text if any is infinite."""
    signs = _infinities(values)
    if signs is None:
        return values
    finite = pc.equal(signs, 0)
    endless = pc.if_else(pc.greater(signs, 0), "infinity", "-infinity")
    return pc.if_else(finite, as_texts(pc.if_else(finite, values, None)), endless)
