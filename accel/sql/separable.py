"""Which parts of a query keep the rows of its large input apart, so that each piece can be computed alone.

Only what is listed here passes. Anything else raises `Whole`, and the query then runs over all rows at once.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from accel.sql.connection import Connection, SqlError
from accel.sql.results import stored_as
from accel.sql.spelling import caseless, quoted, unmarked
from accel.sql.syntax import Node, nodes

# The WITH clauses in force, by name. Their queries are `inlined`.
Scope = Mapping[str, Node]

_MOST_NODES = 100_000
SELECT_KEYS = {"type", "cte_map", "select_list", "from_table", "where_clause", "aggregate_handling"}
_TABLE_KEYS = {"type", "alias", "column_name_alias", "table_name", "qualified_name", "subquery"}
_JOIN_KEYS = {
    *("type", "left", "right", "condition", "join_type", "ref_type", "using_columns", "delim_flipped", "is_implicit"),
    *("nearest_count", "nearest_order_type", "nearest_approx"),
}
# The kinds of join in which a row on this side gives the same rows, whatever other rows it comes with.
_JOINS = {
    "left": ({"INNER", "LEFT", "SEMI", "ANTI"}, {"REGULAR", "NATURAL", "CROSS", "ASOF"}),
    "right": ({"INNER", "RIGHT"}, {"REGULAR", "NATURAL", "CROSS"}),
}
_CLAUSES = {
    "modifiers": "DISTINCT, ORDER BY or LIMIT",
    "group_sets": "GROUP BY",
    "group_expressions": "GROUP BY",
}
_PROBE = "accel probe"


class Whole(Exception):
    """The query cannot be split. The text goes after "because"."""


class Stage(NamedTuple):
    """A SELECT to run for each piece. Its results, end to end, are the table `name`, with columns named by `field_at`.

    It is given up if a piece yields more than one row for each `shrinkage` that it has. 0 sets no limit.
    """

    name: str
    select: str
    types: Sequence[str]
    tables: Collection[str]
    shrinkage: int
    way: str

    def add_view(self, connection: Connection, origin: str, values: Iterable[str]) -> None:
        casts = (f"CAST({own} AS {self.types[at]}) AS {quoted(field_at(at))}" for at, own in enumerate(values))
        connection.add_view(self.name, f"SELECT {', '.join(casts)} FROM {origin}")


def field_at(place: int) -> str:
    return f"accel p{place}"


@dataclass
class Planner:
    """`large` is the table to split, and `small` those that may be read again for each piece. Both are `caseless`."""

    connection: Connection
    large: str
    small: Collection[str]
    stages: list[Stage] = field(default_factory=list)

    def text(self, query: Node) -> str:
        return self.connection.text_of({"node": query})

    def parsed(self, select: str) -> Node:
        query: Node = tidied(self.connection.syntax(select)["node"])
        return query

    def names(self, query: Node) -> list[str]:
        """Those of its columns. The query must stand alone."""
        try:
            return [name for name, _ in self.connection.describe(self.text(query), marked=True)]
        except SqlError:
            raise Whole("a subquery depends on the query around it") from None

    def add_stage(self, query: Node, shrinkage: int, way: str) -> Stage:
        select = self.text(query)
        types = [kind for _, kind in self.connection.describe(select)]
        for kind in types:
            try:
                stored_as("", kind, "")
            except SqlError:
                raise Whole(f"a piece's result would be {kind}, which cannot be stored") from None
        stage = Stage(f"accel stage {len(self.stages)}", select, types, sorted(set(tables_in(query))), shrinkage, way)
        stage.add_view(self.connection, "range(0)", ["NULL"] * len(types))
        self.stages.append(stage)
        return stage

    def reads_large(self, tree: Any) -> bool:
        return self.large in tables_in(tree)

    def leaf(self, query: Node) -> Node:
        """The table or subquery in the FROM of a SELECT that has the large input's rows. Checks the way to it."""
        tables, shown = list(tables_in(query)), unmarked(self.large)
        if tables.count(self.large) > 1 or any(stage.name in tables for stage in self.stages):
            raise Whole(f"it reads {shown} more than once")
        if others := set(tables) - {self.large, *self.small}:
            raise Whole(f"{unmarked(min(others))} is too large to read again for each piece of {shown}")
        for node in nodes(query):
            if node.get("type") == "TABLE_FUNCTION" and node["function"]["function_name"] not in (
                "unnest",
                "json_each",
            ):
                raise Whole(f"{node['function']['function_name']}() would run again for each piece")
            if "sample_size" in node or node.get("type") in ("SHOW_REF", "RECURSIVE_CTE_NODE"):
                raise Whole("it has a sample, a DESCRIBE or a recursion")
        table: Node = query["from_table"]
        if not self.reads_large(table):
            raise Whole(f"a condition or a value needs all of {shown}")
        while table["type"] == "JOIN" and table.keys() <= _JOIN_KEYS:
            side = "left" if self.reads_large(table["left"]) else "right"
            kinds, forms = _JOINS[side]
            if not (self.reads_large(table[side]) and table["join_type"] in kinds and table["ref_type"] in forms):
                raise Whole(f"a join needs all of {shown} at once")
            table = table[side]
        if table["type"] not in ("BASE_TABLE", "SUBQUERY") or not table.keys() <= _TABLE_KEYS:
            raise Whole(f"it reads {shown} through a {table['type'].lower().replace('_', ' ')}")
        if table["type"] == "SUBQUERY":
            self.names(table["subquery"]["node"])
            self.require_row_by_row(table["subquery"]["node"])
        return table

    def require_row_by_row(self, query: Node) -> None:
        if query["type"] != "SELECT_NODE":
            raise Whole("it has a UNION, an EXCEPT or an INTERSECT")
        if has(query["select_list"], "WINDOW") or "qualify" in query:
            raise Whole("a window needs all rows at once")
        if unknown := sorted(query.keys() - SELECT_KEYS):
            raise Whole(f"its {_CLAUSES.get(unknown[0], unknown[0].upper())} needs all rows at once")
        self.leaf(query)
        self.require_no_aggregate(query)

    def require_no_aggregate(self, query: Node) -> None:
        """DuckDB refuses a column that is in no group beside any aggregate, even one in a macro or a subquery."""
        probe = self.parsed(f'SELECT "{_PROBE}" FROM own CROSS JOIN (SELECT 1 AS "{_PROBE}") AS "{_PROBE} table"')
        origin = probe["from_table"] | {"left": query["from_table"]}
        probed = query | {"select_list": [*query["select_list"], *probe["select_list"]], "from_table": origin}
        with suppress(SqlError):
            if query["aggregate_handling"] == "STANDARD_HANDLING" and self.connection.describe(self.text(probed)):
                return
        raise Whole("it has an aggregate that cannot be combined from pieces")


def tidied(tree: Any) -> Any:
    """Without places in the text, so that equal expressions have equal trees."""
    if isinstance(tree, list):
        return list(map(tidied, tree))
    if not isinstance(tree, dict):
        return tree
    return {key: tidied(child) for key, child in tree.items() if not key.startswith("query_location")}


def tables_in(tree: Any) -> Iterator[str]:
    return (caseless(node["table_name"]) for node in nodes(tree) if node.get("type") == "BASE_TABLE")


def inlined(tree: Any, scope: Scope) -> Any:
    """With a subquery in place of each name that a WITH defines."""
    if isinstance(tree, list):
        return [inlined(child, scope) for child in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("type") == "RECURSIVE_CTE_NODE":
        scope = {name: value for name, value in scope.items() if name != caseless(tree["cte_name"])}
    for entry in tree.get("cte_map", {}).get("map", ()):
        scope = extended(scope, entry)
    if tree.get("type") == "BASE_TABLE" and (defined := scope.get(caseless(tree["table_name"]))):
        own = {key: child for key, child in tree.items() if key not in ("table_name", "qualified_name")}
        given = tree.get("column_name_alias", [])
        if names := [*given, *defined.get("aliases", [])[len(given) :]]:
            own["column_name_alias"] = names
        return {"alias": tree["table_name"]} | own | {"type": "SUBQUERY", "subquery": {"node": defined["query_node"]}}
    return {key: {} if key == "cte_map" else inlined(child, scope) for key, child in tree.items()}


def extended(scope: Scope, entry: Node) -> Scope:
    """With one more entry of a WITH clause."""
    value = inlined(entry["value"], scope)
    if next(islice(nodes(value), _MOST_NODES, None), None) is not None:
        raise Whole("it is too long")
    return {**scope, caseless(entry["key"]): value}


def own_nodes(tree: Any) -> Iterator[Node]:
    """Those that are not inside a subquery."""
    for item in tree if isinstance(tree, list) else [tree]:
        if isinstance(item, dict):
            yield item
            yield from own_nodes([child for key, child in item.items() if key != "subquery"])
        elif isinstance(item, list):
            yield from own_nodes(item)


def has(tree: Any, *classes: str) -> bool:
    return any(node.get("class") in classes for node in own_nodes(tree))


def replaced(tree: Any, replace: Callable[[Node], Node | None]) -> Any:
    """`replace` gets each expression outside subqueries, from the top. None means to go on to its children."""
    if isinstance(tree, list):
        return [replaced(child, replace) for child in tree]
    if not isinstance(tree, dict):
        return tree
    if "class" in tree and (new := replace(tree)):
        return new
    return {key: child if key == "subquery" else replaced(child, replace) for key, child in tree.items()}


def column(*path: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": list(path)}


def number(value: int) -> Node:
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": {"kind": "INTEGER", "text": str(value)}}


def number_in(expression: Node) -> int | None:
    written = expression.get("literal", {})
    return int(written["text"]) if written.get("kind") == "INTEGER" and written["text"].isdecimal() else None


def bare_name(expression: Node) -> str | None:
    """If it is a column's name without a table's."""
    path = expression.get("column_names", [])
    return caseless(path[0]) if len(path) == 1 else None


def unnamed(expression: Node) -> Node:
    return {key: child for key, child in expression.items() if key != "alias"}


def place_of(item: Node, items: list[Node]) -> int:
    """Adds it if it is new."""
    if item not in items:
        items.append(item)
    return items.index(item)
