"""PostgreSQL's meaning for the SQL that DuckDB would read otherwise, by rewriting its syntax tree."""

import re

from accel.sql.casts import FINE_DECIMAL, checked_cast, type_of
from accel.sql.connection import Connection, SqlError
from accel.sql.spelling import literal
from accel.sql.syntax import Node, Rewriter, bracketed

# By name and number of arguments. _0 is the first argument.
_FUNCTIONS = {
    ("/", 2): "_0 // _1",
    ("trim", 1): "trim(_0, ' ')",
    ("ltrim", 1): "ltrim(_0, ' ')",
    ("rtrim", 1): "rtrim(_0, ' ')",
    ("btrim", 1): "trim(_0, ' ')",
    ("btrim", 2): "trim(_0, _1)",
    ("substring", 2): "substring(_0, CASE WHEN _1 < 1 THEN 1 ELSE _1 END)",
    ("substring", 3): (
        "CASE WHEN _2 < 0 THEN error('A substring cannot have a negative length.') "
        "WHEN _1 < 1 THEN left(_0, greatest(_1 + _2 - 1, 0)) ELSE substring(_0, _1, _2) END"
    ),
    ("initcap", 1): (
        r"array_to_string(list_transform(regexp_extract_all(_0, '[\pL\pN]+|[^\pL\pN]+'),"
        " lambda w: upper(left(w, 1)) || lower(substring(w, 2))), '')"
    ),
}
# A backslash escapes, which DuckDB's LIKE does only if it is told to.
_LIKES = {"~~": "like_escape", "!~~": "not_like_escape", "~~*": "ilike_escape", "!~~*": "not_ilike_escape"}
_PATTERNED = {"to_date": "strptime(_0, {})::DATE", "to_timestamp": "strptime(_0, {})", "to_char": "strftime(_0, {})"}
_DATE_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "month": "%B",
    "mon": "%b",
    "mm": "%m",
    "ddd": "%j",
    "dd": "%d",
    "hh24": "%H",
    "hh12": "%I",
    "hh": "%I",
    "mi": "%M",
    "ss": "%S",
    "ms": "%g",
    "us": "%f",
    "am": "%p",
    "pm": "%p",
    "%": "%%",
}
_DATE_FIELD = re.compile("|".join([r'"([^"]*)"', *_DATE_FIELDS, r"\w"]), re.IGNORECASE)


def translated_query(connection: Connection, select: str) -> str:
    return Rewriter(connection, _translated).text_of(connection.syntax(select)) or select


def translated_expression(connection: Connection, sql: str) -> str:
    select = f"SELECT {bracketed(sql)}"
    translated = translated_query(connection, select)
    return sql if translated == select else translated.removeprefix("SELECT ")


def _translated(rewriter: Rewriter, node: Node, within: frozenset[str]) -> Node:
    if node.get("type") == "DESCENDING" and node.get("null_order") == "ORDER_DEFAULT":
        return node | {"null_order": "NULLS FIRST"}
    if node.get("class") == "CAST":
        return _cast(rewriter, node, within)
    return _call(rewriter, node, within) if node.get("class") == "FUNCTION" else node


def _cast(rewriter: Rewriter, node: Node, within: frozenset[str]) -> Node:
    if type_of(node) == "float":
        return rewriter.filled(f"{'TRY_CAST' if node['try_cast'] else 'CAST'}(_0 AS DOUBLE)", [node["child"]], node)
    if type_of(node) == "varchar" and (lengths := node["type_expr"].get("children")):
        return rewriter.filled("left(_0::VARCHAR, _1)", [node["child"], lengths[0]], node)
    return checked_cast(rewriter, node, within, decimal=FINE_DECIMAL)


def _call(rewriter: Rewriter, node: Node, within: frozenset[str]) -> Node:
    name = re.sub("^substr$", "substring", node["function_name"].lower())
    arguments = [argument["expression"] for argument in node.get("arguments", ())]
    second = _constant(arguments[1], "STRING") if len(arguments) > 1 else None
    is_plain = name == "substring" and all(_constant(it, "INTEGER") not in (None, "0") for it in arguments[1:])
    if second is not None and name in _PATTERNED:
        return rewriter.filled(_PATTERNED[name].format(literal(_strftime_pattern(second))), arguments, node)
    if name in _LIKES and (second is None or "\\" in second):
        return rewriter.filled(rf"{_LIKES[name]}(_0, _1, '\')", arguments, node)
    if second is not None and name == "substring":
        group = int(bool(re.search(r"\((?!\?)", re.sub(r"\\.|\[[^]]*]", "", second))))
        regex = literal(_regex(second))
        found = f"CASE WHEN regexp_matches(_0, {regex}) THEN regexp_extract(_0, {regex}, {group}) END"
        return rewriter.filled(found, arguments, node)
    if second is not None and name.startswith("regexp_"):
        arguments[1]["literal"]["text"] = _regex(second)
    elif (template := _FUNCTIONS.get((name, len(arguments)))) and not is_plain:
        if "operator_try" in within:
            template = re.sub(r"error\(.*?\)", "NULL", template)
        return rewriter.filled(template, arguments, node)
    return node


def _constant(node: Node, kind: str) -> str | None:
    given = node.get("literal", {})
    text: str = given.get("text", "")
    return text if given.get("kind") == kind and (kind == "STRING" or text.isdecimal()) else None


def _regex(pattern: str) -> str:
    return re.sub(r"\\.", lambda escape: {r"\y": r"\b", r"\Y": r"\B"}.get(escape[0], escape[0]), pattern)


def _strftime_pattern(pattern: str) -> str:
    def field(found: re.Match[str]) -> str:
        if found[1] is not None:
            return found[1].replace("%", "%%")
        if found[0].lower() not in _DATE_FIELDS and found[0] != "T":
            known = ", ".join(filter(str.isalnum, _DATE_FIELDS)).upper()
            raise SqlError(f"The pattern {pattern!r} cannot hold {found[0]!r}. A date's pattern is made of {known}.")
        return _DATE_FIELDS.get(found[0].lower(), "T")

    return _DATE_FIELD.sub(field, pattern)
