"""Planning a query as stages that run for each piece of its large input, and a query over their results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from accel.sql.aggregating import is_aggregating, is_plainly_distinct, split_aggregates
from accel.sql.separable import (
    Planner,
    Scope,
    Stage,
    Whole,
    bare_name,
    column,
    extended,
    field_at,
    has,
    inlined,
    number,
    number_in,
    own_nodes,
    tables_in,
)
from accel.sql.spelling import caseless, quoted
from accel.sql.syntax import Node, has_layered_modifiers, nodes

_SORTED_SHRINKAGE = 4


class Plan(NamedTuple):
    """Without `final`, the only stage's rows are the answer."""

    stages: Sequence[Stage]
    final: str = ""


def plan_query(planner: Planner, select: str, *, early: bool) -> Plan:
    """Raises Whole if the query cannot be split. With `early`, it must be by aggregates that come before a join."""
    tree = planner.parsed(select)
    if any("collation" in node or has_layered_modifiers(node) for node in nodes(tree)):
        raise Whole("it has a COLLATE, or brackets between LIMIT and ORDER BY clauses")
    splitter = _Splitter(planner, early)
    final = splitter.visited(tree, {})
    flat = inlined(final, {})
    if not planner.reads_large(flat):
        used = set(tables_in(flat))
        plan = Plan([stage for stage in planner.stages if stage.name in used], planner.text(final))
    elif splitter.reasons or early:
        raise Whole(splitter.reasons[0] if splitter.reasons else "it has no aggregate")
    else:
        planner.require_row_by_row(flat)
        plan = Plan([planner.add_stage(flat, 0, "row by row")])
    if not plan.stages:
        raise Whole("it does not use its largest input")
    before, after = (planner.connection.describe(text) for text in (select, plan.final or plan.stages[0].select))
    if [kind for _, kind in before] != [kind for _, kind in after]:
        raise Whole("its columns would have other types in pieces")
    return plan


class _Splitter:
    """Replaces each SELECT that sums up or sorts the large input, from the inside out."""

    def __init__(self, planner: Planner, early: bool) -> None:
        self._planner, self._early = planner, early
        self.reasons: list[str] = []

    def visited(self, tree: Any, scope: Scope) -> Any:
        if isinstance(tree, list):
            return [self.visited(child, scope) for child in tree]
        if not isinstance(tree, dict) or tree.get("type") in ("RECURSIVE_CTE_NODE", "SHOW_REF"):
            return tree
        inner, entries = scope, []
        for entry in tree.get("cte_map", {}).get("map", ()):
            entries.append(self.visited(entry, inner))
            inner = extended(inner, entries[-1])
        node: Node = {key: {} if key == "cte_map" else self.visited(child, inner) for key, child in tree.items()}
        if node.get("type") == "SELECT_NODE" and self._planner.reads_large(flat := inlined(node, inner)):
            try:
                if split := self._split(flat):
                    return split
            except Whole as reason:
                self.reasons.append(str(reason))
        return node | ({"cte_map": {"map": entries}} if entries else {})

    def _split(self, query: Node) -> Node | None:
        if is_aggregating(query) or is_plainly_distinct(query):
            return split_aggregates(self._planner, query, early=self._early)
        modifiers = [modifier["type"] for modifier in query.get("modifiers", ())]
        if modifiers[:1] == ["ORDER_MODIFIER"] and not self._early:
            return _split_sorted(self._planner, query)
        return None


def _split_sorted(planner: Planner, query: Node) -> Node:
    """Each piece gives its rows with what they are sorted by. With a LIMIT it gives only its first ones."""
    ordering, *limits = query["modifiers"]
    piece = {key: child for key, child in query.items() if key != "modifiers"}
    names = planner.names(piece)
    places = {caseless(name): place for place, name in enumerate(names, 1)}
    renamed = {caseless(node["alias"]) for node in own_nodes(query["select_list"]) if "alias" in node}
    is_unclear = len(places) < len(names) or any(
        node.keys() & {"replace_list", "rename_list", "expr"} for node in query["select_list"] if has(node, "STAR")
    )
    orders, extras = [], list[Node]()
    for order in ordering["orders"]:
        expression = order["expression"]
        place = number_in(expression) or (None if is_unclear else places.get(bare_name(expression) or ""))
        if expression["class"] == "STAR" and "expr" not in expression and len(ordering["orders"]) == 1:
            orders.append(order)
            continue
        if not place:
            words = {caseless(word) for node in nodes(expression) for word in node.get("column_names", ())}
            if is_unclear or has(expression, "STAR", "POSITIONAL_REFERENCE") or words & renamed:
                raise Whole("its ORDER BY could mean two things")
            extras.append(expression)
        orders.append(order | {"expression": number(place or len(names) + len(extras))})
    piece["select_list"] = [*query["select_list"], *extras]
    planner.require_row_by_row(piece)
    if kept := _rows_needed(limits):
        limit = {"type": "LIMIT_MODIFIER", "limit_type": "ROW_COUNT", "limit": number(kept)}
        piece["modifiers"] = [ordering | {"orders": orders}, limit]
    stage = planner.add_stage(
        piece, _SORTED_SHRINKAGE, f"the first {kept} of each, sorted" if kept else "rows to be sorted"
    )
    outputs = ", ".join(f"{quoted(field_at(place))} AS {quoted(name)}" for place, name in enumerate(names))
    by_field = [
        order | {"expression": column(field_at(place - 1))} if (place := number_in(order["expression"])) else order
        for order in orders
    ]
    final = planner.parsed(f"SELECT {outputs} FROM {quoted(stage.name)}")
    return final | {"modifiers": [ordering | {"orders": by_field}, *limits]}


def _rows_needed(limits: Sequence[Node]) -> int | None:
    if len(limits) != 1 or limits[0].get("limit_type") != "ROW_COUNT":
        return None
    limit, offset = number_in(limits[0].get("limit", {})), number_in(limits[0].get("offset", number(0)))
    return None if limit is None or offset is None else limit + offset
