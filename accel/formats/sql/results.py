"""DuckDB's result types as those that a column holds, or that can be printed."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.manifest import Column
from accel.datasets.parts import Part, columns_over
from accel.formats.sql.connection import SqlError

# Sums of integers have 128 bits. They travel as decimals, and a column of them is int64 if its values fit.
WIDE_INTEGER = "decimal(38,0) or int64"
_WIDE_SQL = "DECIMAL(38,0)"
_INT64 = range(-(2**63), 2**63)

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
    **dict.fromkeys(("UBIGINT", "HUGEINT", "UHUGEINT"), (WIDE_INTEGER, _WIDE_SQL)),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS"), ("datetime", "TIMESTAMP")),
    **dict.fromkeys(("UUID", "ENUM", "BIT", '"NULL"'), ("unicode", "VARCHAR")),
}
_NESTED = ("STRUCT", "MAP", "UNION", "TUPLE")
_DATE_LIMIT = 2**31 - 1
_TIMESTAMP_LIMIT = 2**63 - 1


def stored_as(name: str, sql_type: str, expression: str) -> tuple[str, str]:
    """The column type for a result, and the SQL that gives it. Refuses what would lose something."""
    if found := _simple(sql_type):
        return found[0], f"CAST({expression} AS {found[1]})" if found[1] else expression
    remedy = "Cast it, for example with ::text."
    if _is_nested(sql_type):
        remedy = "Wrap it in to_json(...), or pick one element."
    elif sql_type == "INTERVAL":
        remedy = "Use epoch(...) for seconds, date_diff('day', a, b) for days, or ::text."
    raise SqlError(f"Column {name!r} would be {sql_type}, which a dataset cannot hold. {remedy}")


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


def infinities(values: pa.Array | pa.ChunkedArray) -> pa.Array | None:
    """DuckDB's endless dates are the largest numbers, to Arrow. Their signs, with 0 elsewhere; None if none."""
    is_date = pa.types.is_date32(values.type)
    if not (is_date or pa.types.is_timestamp(values.type)):
        return None
    numbers = values.cast(pa.int32() if is_date else pa.int64())
    endless = pc.greater_equal(pc.abs(numbers), _DATE_LIMIT if is_date else _TIMESTAMP_LIMIT)
    return pc.if_else(endless, pc.sign(numbers), 0) if pc.any(endless).as_py() else None


def refuse_infinities(name: str, values: pa.Array | pa.ChunkedArray) -> None:
    if infinities(values) is not None:
        raise SqlError(f"Column {name!r} has an infinite date, which a dataset cannot hold. Use NULL or a far date.")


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
        return _WIDE_SQL.lower() if any(isinstance(part[name].low, dict) for part in parts) else "int64"

    return columns_over(parts, {name: settled(name, column_type) for name, column_type in types})
