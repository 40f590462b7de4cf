"""What rules refer to: a column as {v_animal}, a table's key as {pk:table}, and other datasets."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from accel.datasets.dataset import Dataset
from accel.sql.spelling import only_name, quoted

if TYPE_CHECKING:
    from accel.sql.connection import Connection

# Braces in text and comments stay, as in '\d{4}'.
_REFERENCE = re.compile(
    r"""--[^\n\r]* | /\*.*?\*/ | \b[eE]'(?:[^'\\]|\\.)*' | '[^']*' | "[^"]*" | (\$\w*\$).*?\1
    | \{\s*(?P<name>(?:pk:)?\w+)\s*}""",
    re.VERBOSE | re.DOTALL,
)


def key_column(table: str) -> str:
    return f"pk:{table}"


def without_braces(sql: str, model: str = "", tables: Collection[str] = ()) -> str:
    """ARC's long name for a table, mapping_MODEL_TABLE_ok, becomes the short one."""
    short = {key_column(f"mapping_{model}_{table}_ok"): key_column(table) for table in tables}

    def column(found: re.Match[str]) -> str:
        return quoted(short.get(found["name"].lower(), found["name"])) if found["name"] else found[0]

    return _REFERENCE.sub(column, sql)


def by_content(rules: Any) -> Any:
    """Rules with each dataset in them as its digest."""
    if isinstance(rules, Mapping):
        return {key: by_content(value) for key, value in rules.items()}
    if isinstance(rules, list):
        return list(map(by_content, rules))
    return rules.digest if isinstance(rules, Dataset) else rules


def duckdb_sql(connection: "Connection", sql: str) -> str:
    # Here, so that a run's own process can read the rules without loading DuckDB.
    from accel.sql.postgres import translated_expression

    sql = without_braces(sql)
    return sql if only_name(sql) else translated_expression(connection, sql)
