"""Changing what SQL means by rewriting its syntax tree."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from accel.sql.connection import TOO_DEEP, Connection, SqlError
from accel.sql.spelling import is_balanced
from accel.sql.syntax import Node, nodes

# Given a node whose children are done, and the names of the functions and operators around it.
Rewrite = Callable[["Rewriter", Node, frozenset[str]], Node]

# A template repeats its arguments, so each level of nesting multiplies the size.
_MOST_NODES = 100_000
# In the order of writing. Limits come last.
_MODIFIERS = {"DISTINCT_MODIFIER": 0, "ORDER_MODIFIER": 1}


def bracketed(expression: str) -> str:
    if not expression.strip() or not is_balanced(expression):
        raise SqlError("Give one expression, with its brackets in pairs.")
    # The line break ends a comment.
    return f"({expression}\n)"


@dataclass(frozen=True)
class Rewriter:
    connection: Connection
    rewrite: Rewrite

    def text_of(self, tree: Node) -> str | None:
        """The rewritten statement, or None if nothing changes."""
        try:
            rewritten = self._rewritten(tree, frozenset())
            return None if rewritten == tree else self.connection.text_of(rewritten)
        except RecursionError:
            raise SqlError(TOO_DEEP) from None

    def filled(self, template: str, arguments: Sequence[Node], replaced: Node) -> Node:
        """An expression in which _0 stands for the first argument, and so on."""

        def fill(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(fill, item))
            if not isinstance(item, dict):
                return item
            if found := re.fullmatch(r"_(\d)", item.get("column_names", [""])[0]):
                return arguments[int(found[1])]
            return {key: fill(child) for key, child in item.items()}

        node: Node = fill(self.connection.syntax(f"SELECT {template}")["node"]["select_list"][0])
        if next(islice(nodes(node), _MOST_NODES, None), None) is not None:
            raise SqlError(TOO_DEEP)
        return node | ({"alias": replaced["alias"]} if "alias" in replaced else {})

    def _rewritten(self, item: Any, within: frozenset[str]) -> Any:
        if isinstance(item, list):
            return [self._rewritten(child, within) for child in item]
        if not isinstance(item, dict):
            return item
        inner = within | {str(item.get("function_name", item.get("type"))).lower()}
        node = {key: self._rewritten(child, inner) for key, child in item.items()}
        return self._nested(node) if "modifiers" in node else self.rewrite(self, node, within)

    def _nested(self, query: Node) -> Node:
        """DuckDB would write `(... LIMIT 2) OFFSET 1` without its brackets, so they become a subquery."""
        modifiers = query["modifiers"]
        ranks = [_MODIFIERS.get(modifier["type"], len(_MODIFIERS)) for modifier in modifiers]
        cut = max((place for place in range(1, len(ranks)) if ranks[place] <= ranks[place - 1]), default=0)
        if not cut:
            return query
        outer: Node = self.connection.syntax("SELECT * FROM (SELECT 1)")["node"]
        outer["from_table"]["subquery"]["node"] = self._nested(query | {"modifiers": modifiers[:cut]})
        return outer | {"modifiers": modifiers[cut:]}
