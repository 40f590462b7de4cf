"""DuckDB's result types as those that a column holds, or that can be printed."""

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
