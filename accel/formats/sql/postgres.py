"""PostgreSQL's meaning for the SQL that DuckDB would read otherwise, by rewriting its syntax tree."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from accel.formats.sql.connection import TOO_DEEP, Connection, SqlError
from accel.formats.sql.spelling import is_balanced, literal
from accel.formats.sql.syntax import Node, nodes

_INTEGERS = frozenset({"integer", "int", "int2", "int4", "int8", "bigint", "smallint", "tinyint", "hugeint"})
# A rewrite repeats its arguments, so each level of nesting multiplies the size.
_MOST_NODES = 100_000
_NUMERIC = "DECIMAL(38,10)"
_IS_TEXT = "typeof(_0) = 'VARCHAR' AND NOT regexp_matches(_0::VARCHAR, {})"
_NOT_WHOLE = _IS_TEXT.format(r"'^\s*[-+]?\d+\s*$'"), "is not a whole number"
_NOT_ISO = _IS_TEXT.format(r"'^\s*\d{4}'"), "is not a date that starts with its year. Use to_date"
_TOO_FINE = (
    r"regexp_matches(_0::VARCHAR, '\.\d{10}\d*[1-9]|e-')"
    f" AND abs(_0::DOUBLE - _0::{_NUMERIC}::DOUBLE) > 1e-15 * abs(_0::DOUBLE)",
    "has more than 10 decimals. Use numeric(P,S) or float",
)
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
# In the order of writing. Limits come last.
_MODIFIERS = {"DISTINCT_MODIFIER": 0, "ORDER_MODIFIER": 1}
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
    tree = connection.syntax(select)
    try:
        rewritten = _Rewriter(connection).rewritten(tree, frozenset())
    except RecursionError:
        raise SqlError(TOO_DEEP) from None
    return select if rewritten == tree else connection.text_of(rewritten)


def translated_expression(connection: Connection, sql: str) -> str:
    if not sql.strip() or not is_balanced(sql):
        raise SqlError("Give one expression, with its brackets in pairs.")
    # The line break ends a comment.
    select = f"SELECT ({sql}\n)"
    translated = translated_query(connection, select)
    return sql if translated == select else translated.removeprefix("SELECT ")


class _Rewriter:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def rewritten(self, item: Any, within: frozenset[str]) -> Any:
        """`within` names the functions and operators around it."""
        if isinstance(item, list):
            return [self.rewritten(child, within) for child in item]
        if not isinstance(item, dict):
            return item
        inner = within | {str(item.get("function_name", item.get("type"))).lower()}
        node = {key: self.rewritten(child, inner) for key, child in item.items()}
        if node.get("type") == "DESCENDING" and node.get("null_order") == "ORDER_DEFAULT":
            return node | {"null_order": "NULLS FIRST"}
        if "modifiers" in node:
            return self._bracketed(node)
        if node.get("class") == "CAST":
            return self._cast(node, within)
        return self._call(node, within) if node.get("class") == "FUNCTION" else node

    def _bracketed(self, query: Node) -> Node:
        """DuckDB would write `(... LIMIT 2) OFFSET 1` without its brackets, so they become a subquery."""
        modifiers = query["modifiers"]
        ranks = [_MODIFIERS.get(modifier["type"], len(_MODIFIERS)) for modifier in modifiers]
        cut = max((place for place in range(1, len(ranks)) if ranks[place] <= ranks[place - 1]), default=0)
        if not cut:
            return query
        outer: Node = self._connection.syntax("SELECT * FROM (SELECT 1)")["node"]
        outer["from_table"]["subquery"]["node"] = self._bracketed(query | {"modifiers": modifiers[:cut]})
        return outer | {"modifiers": modifiers[cut:]}

    def _cast(self, node: Node, within: frozenset[str]) -> Node:
        kind = node["type_expr"].get("type_name", "").lower()
        cast = "TRY_CAST" if node["try_cast"] else "CAST"
        guard = _NOT_WHOLE if kind in _INTEGERS else _NOT_ISO if kind in ("date", "timestamp") else None
        if kind == "float":
            node = self._filled(f"{cast}(_0 AS DOUBLE)", [node["child"]], node)
        elif kind == "varchar" and (lengths := node["type_expr"].get("children")):
            node = self._filled("left(_0::VARCHAR, _1)", [node["child"], lengths[0]], node)
        elif kind in ("decimal", "numeric") and "children" not in node["type_expr"]:
            node = self._filled(f"{cast}(_0 AS {_NUMERIC})", [node["child"]], node)
            guard = None if within & {"round", "trunc"} or node["try_cast"] else _TOO_FINE
        if not guard:
            return node
        refusal = f"error('''' || _0::VARCHAR || {literal(f'{chr(39)} {guard[1]}.')})"
        if node["try_cast"] or "operator_try" in within:
            refusal = "NULL"
        bare = {key: value for key, value in node.items() if key != "alias"}
        return self._filled(f"CASE WHEN {guard[0]} THEN {refusal} ELSE _1 END", [node["child"], bare], node)

    def _call(self, node: Node, within: frozenset[str]) -> Node:
        name = re.sub("^substr$", "substring", node["function_name"].lower())
        arguments = [argument["expression"] for argument in node.get("arguments", ())]
        second = _constant(arguments[1], "STRING") if len(arguments) > 1 else None
        is_plain = name == "substring" and all(_constant(it, "INTEGER") not in (None, "0") for it in arguments[1:])
        if second is not None and name in _PATTERNED:
            return self._filled(_PATTERNED[name].format(literal(_strftime_pattern(second))), arguments, node)
        if name in _LIKES and (second is None or "\\" in second):
            return self._filled(rf"{_LIKES[name]}(_0, _1, '\')", arguments, node)
        if second is not None and name == "substring":
            group = int(bool(re.search(r"\((?!\?)", re.sub(r"\\.|\[[^]]*]", "", second))))
            regex = literal(_regex(second))
            found = f"CASE WHEN regexp_matches(_0, {regex}) THEN regexp_extract(_0, {regex}, {group}) END"
            return self._filled(found, arguments, node)
        if second is not None and name.startswith("regexp_"):
            arguments[1]["literal"]["text"] = _regex(second)
        elif (template := _FUNCTIONS.get((name, len(arguments)))) and not is_plain:
            if "operator_try" in within:
                template = re.sub(r"error\(.*?\)", "NULL", template)
            return self._filled(template, arguments, node)
        return node

    def _filled(self, template: str, arguments: Sequence[Node], replaced: Node) -> Node:
        def fill(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(fill, item))
            if not isinstance(item, dict):
                return item
            if found := re.fullmatch(r"_(\d)", item.get("column_names", [""])[0]):
                return arguments[int(found[1])]
            return {key: fill(child) for key, child in item.items()}

        node: Node = fill(self._connection.syntax(f"SELECT {template}")["node"]["select_list"][0])
        if next(islice(nodes(node), _MOST_NODES, None), None) is not None:
            raise SqlError(TOO_DEEP)
        return node | ({"alias": replaced["alias"]} if "alias" in replaced else {})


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
