"""Casts that fail where DuckDB's would misread a value or drop part of it without a word."""

from accel.sql.connection import OWN_MESSAGE
from accel.sql.rewriting import Rewriter
from accel.sql.spelling import literal
from accel.sql.syntax import Node, nodes

# A condition on the value _0 and its cast _1, and what is then wrong.
Guard = tuple[str, str]

FINE_DECIMAL = 38, 10

_INTEGERS = ("tinyint", "smallint", "integer", "int", "int2", "int4", "int8", "bigint", "hugeint")
_WHOLE = r"^\s*[-+]?\d+(\.0*)?\s*$"
_YEAR_FIRST = r"(?i)^\s*(\d{4}|-?infinity|epoch)"
_OFFSET = r":[\d.]+\s*[-+][0:]*[1-9]"


def _if_text(test: str, pattern: str) -> str:
    return f"typeof(_0) = 'VARCHAR' AND {test}(_0::VARCHAR, {literal(pattern)})"


_NOT_WHOLE = _if_text("NOT regexp_matches", _WHOLE), "is not a whole number"
_NOT_ISO = _if_text("NOT regexp_matches", _YEAR_FIRST), "is not a date that starts with its year. Give its pattern"
_ZONED = _if_text("regexp_matches", _OFFSET), "would lose its time zone. Use ::timestamptz"
_GUARDS = {
    **{name: [_NOT_WHOLE] for name in _INTEGERS},
    "date": [_NOT_ISO],
    **{name: [_NOT_ISO, _ZONED] for name in ("timestamp", "datetime")},
}


def checked_cast(rewriter: Rewriter, node: Node, within: frozenset[str], *, decimal: tuple[int, int] = (18, 3)) -> Node:
    """Any other node is left as it is. `decimal` is the precision and scale of a decimal that names none."""
    if node.get("class") != "CAST":
        return node
    value, guards = node["child"], _GUARDS.get(type_of(node), [])
    is_lenient = node["try_cast"] or "operator_try" in within
    if type_of(node) in ("decimal", "numeric") and "children" not in node["type_expr"]:
        is_rounded = bool(within & {"round", "trunc"})
        # With few decimals it would be rounded twice.
        decimal = FINE_DECIMAL if is_rounded else decimal
        guards = [] if is_rounded else [_too_fine(decimal[1])]
        node = rewriter.filled(f"{'TRY_CAST' if node['try_cast'] else 'CAST'}(_0 AS DECIMAL{decimal})", [value], node)
    if not guards:
        return node
    cases = (f"WHEN {test} THEN {'NULL' if is_lenient else _error(problem)}" for test, problem in guards)
    bare = {key: child for key, child in node.items() if key != "alias"}
    return rewriter.filled(f"CASE {' '.join(cases)} ELSE _1 END", [value, bare], node)


def checked_text_cast(rewriter: Rewriter, node: Node, within: frozenset[str]) -> Node:
    """For whole queries. There a decimal mostly rounds a computed number, and DESCRIBE shows the SQL as a name."""
    is_checked = node.get("class") == "CAST" and type_of(node) in _GUARDS and "show_ref" not in within
    return checked_cast(rewriter, node, within) if is_checked else node


def has_checked_casts(tree: Node) -> bool:
    """As SQL that was translated from PostgreSQL's has."""
    return any(node.get("text") in (_WHOLE, _YEAR_FIRST) for node in nodes(tree))


def type_of(cast: Node) -> str:
    return str(cast["type_expr"].get("type_name", "")).lower()


def _too_fine(decimals: int) -> Guard:
    return (
        rf"regexp_matches(_0::VARCHAR, '\.\d{{{decimals}}}\d*[1-9]|e-')"
        " AND abs(TRY_CAST(_0 AS DOUBLE) - _1::DOUBLE) > 1e-15 * abs(_1::DOUBLE)",
        f"has more than {decimals} decimals. Use numeric(P,S) or double precision",
    )


def _error(problem: str) -> str:
    """A cast that fails. DuckDB takes error() for a side effect, and then refuses to refer to the result by name."""
    message = f"{literal(OWN_MESSAGE + chr(39))} || _0::VARCHAR || {literal(f'{chr(39)} {problem}.{OWN_MESSAGE}')}"
    return f"CASE WHEN ({message})::BOOLEAN THEN NULL END"
