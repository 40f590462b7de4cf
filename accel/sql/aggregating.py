"""A SELECT with groups or aggregates, as partial aggregates for each piece and a query that combines them.

    SELECT day, avg(x) FROM t GROUP BY 1 HAVING count(*) > 1

    each piece:  SELECT day, sum(x), count(x), count(*) FROM t GROUP BY 1
    combining:   SELECT p0 AS v0, sum(p1) / sum(p2) AS v1, sum(p3) AS v2 FROM stage GROUP BY 1
    finishing:   SELECT v0, v1 FROM combining WHERE v2 > 1

DuckDB's tree has names, not what they mean. A name whose meaning is in any doubt makes the query run whole.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from accel.sql.separable import (
    SELECT_KEYS,
    Planner,
    Stage,
    Whole,
    bare_name,
    column,
    field_at,
    has,
    number,
    number_in,
    own_nodes,
    place_of,
    replaced,
    unnamed,
)
from accel.sql.spelling import caseless, quoted, unmarked
from accel.sql.syntax import Node, filled, nodes


class _Recipe(NamedTuple):
    """`partials` are over the call's arguments _0 and _1. `combined` is over their results {0}, {1} and {2}."""

    arguments: int
    partials: Sequence[str]
    combined: str


_COUNT = "coalesce(sum({0}), 0)::BIGINT"
_SPREAD_STATE = "{{'count': {0}, 'mean': coalesce({1}, 0), 'dsquared': coalesce({2} * {0}, 0)}}"
_RECIPES = {
    "count_star": _Recipe(0, ["count(*)"], _COUNT),
    "count": _Recipe(1, ["count(_0)"], _COUNT),
    **{name: _Recipe(1, [f"{name}(_0)"], "sum({0})") for name in ("sum", "count_if", "countif")},
    **{
        name: _Recipe(1, [f"{name}(_0)"], f"{name}({{0}})")
        for name in ("min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor", "any_value")
    },
    # Decimals are divided as whole numbers, or the mean of three times 0.1 would not be 0.1.
    **dict.fromkeys(
        ("avg", "mean"),
        _Recipe(1, ["sum(_0)", "count(_0)"], "(sum({0}) * {unit})::DOUBLE / nullif(sum({1}) * {unit}, 0)::DOUBLE"),
    ),
    **{
        name: _Recipe(
            1,
            ["count(_0)", "avg(_0::DOUBLE)", "var_pop(_0)"],
            f"finalize(combine_aggr(to_aggregate_state({_SPREAD_STATE}, '{name}', ['DOUBLE'])))",
        )
        for name in ("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop")
    },
    **{
        name: _Recipe(2, [f"{name}(_0, _1)", f"{end}(CASE WHEN _0 IS NOT NULL THEN _1 END)"], f"{name}({{0}}, {{1}})")
        for end in ("min", "max")
        for name in (f"arg_{end}", f"arg{end}", f"{end}_by")
    },
}
_KEYS = SELECT_KEYS | {"group_expressions", "group_sets", "having", "qualify", "modifiers"}
_CALL_KEYS = {"class", "type", "function_name", "qualified_name", "arguments", "filter", "order_bys", "distinct"}
_CALL_KEYS |= {"is_operator", "export_state", "is_legacy_function_call"}
# The first take their arguments' names into their result, and the names change here. The last make rows.
_UNMOVABLE = {"alias", "struct_pack", "struct_insert", "struct_update", "union_value"}
_UNMOVABLE |= {"unnest", "unlist", "generate_subscripts", "regexp_split_to_table"}
# Only for the message: any aggregate without a recipe is noticed.
_FAMILIAR = re.compile(r"median|mode|list|array_agg|string_agg|first|last|corr|(approx|quantile|covar|regr)\w*")
_COMBINED = "accel combined"
_SHRINKAGE, _EARLY_SHRINKAGE = 4, 64


def is_aggregating(query: Node) -> bool:
    return (
        query["aggregate_handling"] != "STANDARD_HANDLING"
        or bool(query.keys() & {"group_sets", "having"})
        or _has_aggregate([query["select_list"], query.get("modifiers")])
    )


def is_plainly_distinct(query: Node) -> bool:
    return {"type": "DISTINCT_MODIFIER"} in query.get("modifiers", ())


def split_aggregates(planner: Planner, query: Node, *, early: bool) -> Node:
    """The query to put in its place. With `early`, a piece's rows are summed up before they are joined."""
    _refuse_strangers(query)
    leaf = planner.leaf(query)
    outputs, names = planner.names(query), _Names(planner, query)
    grouping = _Grouping(query, names)
    finishing = grouping.finishing()
    if not (grouping.keys or grouping.calls):
        raise Whole("it groups by nothing")
    cut = _EarlyCut(planner, query, names, leaf) if early else _Cut(planner, query, names)
    origin = {"type": "SUBQUERY", "alias": _COMBINED, "subquery": {"node": cut.combining(grouping)}}
    finishing["from_table"] = origin
    ordering = [order["expression"] for order in _orders(finishing) if order["expression"]["class"] != "STAR"]
    windows = [finishing["qualify"]] if "qualify" in finishing else []
    planner.require_no_aggregate(_select([*finishing["select_list"], *ordering, *windows], origin))
    items = zip(finishing["select_list"], outputs, strict=True)
    return finishing | {"select_list": [item | {"alias": name} for item, name in items]}


def _refuse_strangers(query: Node) -> None:
    if not query.keys() <= _KEYS:
        raise Whole(f"its {min(query.keys() - _KEYS).upper()} needs all rows at once")
    for node in own_nodes([child for key, child in query.items() if key != "from_table"]):
        name = node.get("function_name", "")
        if node.get("class") == "FUNCTION" and _FAMILIAR.fullmatch(name):
            raise Whole(f"{name}() needs all rows at once")
        if _hides_a_column(node) or (name in _UNMOVABLE and not all("name" in it for it in node.get("arguments", ()))):
            raise Whole(f"it calls {'.'.join(node['qualified_name']['path'])}() beside an aggregate")
        if node.get("class") == "POSITIONAL_REFERENCE" or "distinct_on_targets" in node:
            raise Whole("it has DISTINCT ON, or a column by number such as #1")
    if has([query["select_list"], query.get("group_expressions"), query.get("having"), query.get("qualify")], "STAR"):
        raise Whole("it has * or COLUMNS beside an aggregate or DISTINCT")


def _hides_a_column(node: Node) -> bool:
    """As `name.upper()` does."""
    return node.get("class") == "FUNCTION" and node["qualified_name"]["path"][:-1] not in ([], ["main"])


class _Names:
    """What the names in a SELECT stand for."""

    def __init__(self, planner: Planner, query: Node) -> None:
        origin = query["from_table"]
        self.sides = {
            caseless(side.get("alias") or side.get("table_name") or f" {place}"): side
            for place, side in enumerate(_sides(origin))
        }
        self.joins = [node for node in own_nodes(origin) if node.get("type") == "JOIN"]
        if len(self.sides) != len(self.joins) + 1:
            raise Whole("two tables have one name")
        self.columns = Counter(map(caseless, planner.names(planner.parsed("FROM own") | {"from_table": origin})))
        self.shared = {caseless(name) for join in self.joins for name in join.get("using_columns", ())}
        self.is_natural = any(join["ref_type"] == "NATURAL" for join in self.joins)
        # The columns of such a join's right side are seen by its condition only.
        self._hides = self.is_natural or any(join["join_type"] in ("SEMI", "ANTI") for join in self.joins)
        self.aliases: dict[str, Node] = {}
        self.items: list[Node] = []
        for item in query["select_list"]:
            self.items.append(self.resolved(unnamed(item)))
            if "alias" in item and self.aliases.setdefault(caseless(item["alias"]), self.items[-1]) != self.items[-1]:
                raise Whole(f"two columns are called {unmarked(item['alias'])}")

    def is_column(self, name: str) -> bool:
        return name in self.columns or name in self.sides

    def resolved(self, tree: Any) -> Any:
        """With aliases written out and one spelling for each column, where a column comes before an alias."""

        def resolve(node: Node) -> Node | None:
            if node["class"] != "COLUMN_REF":
                return node if node["class"] == "LAMBDA" else None
            first, *rest = map(caseless, node["column_names"])
            if not self.is_column(first):
                return node if rest else self.aliases.get(first, node)
            is_plain = len(rest) == 1 and first not in self.columns and not self._hides
            if is_plain and self.columns[rest[0]] == 1 and rest[0] not in self.shared:
                return column(*rest)
            return column(first, *rest)

        return replaced(tree, resolve)


class _Grouping:
    """The keys of a SELECT, and the `calls` that give a value for each group, found as `finishing` meets them."""

    def __init__(self, query: Node, names: _Names) -> None:
        self._query, self._names = query, names
        self.calls: list[Node] = []
        self._is_implied = query["aggregate_handling"] != "STANDARD_HANDLING" or not is_aggregating(query)
        if self._is_implied:
            plain = [item for item in names.items if not _has_aggregate(item)]
            if (
                has([names.items, query.get("modifiers")], "WINDOW")
                or "qualify" in query
                or has(plain, "SUBQUERY", "LAMBDA")
            ):
                raise Whole("it has a window, a subquery or a lambda with GROUP BY ALL or DISTINCT")
            self.keys = [item for item in plain if has(item, "COLUMN_REF")]
            self.sets = [list(range(len(self.keys)))] if self.keys else []
            return
        written = query.get("group_expressions", [])
        self.keys = [names.items[at - 1] if (at := number_in(key)) else names.resolved(key) for key in written]
        self.sets = query.get("group_sets", [])
        if len(self.sets) > 1:
            # Which key an expression is taken from then decides where it is null.
            loose = replaced(
                self.keys, lambda node: column(node["column_names"][-1]) if "column_names" in node else None
            )
            if any(list(nodes(loose)).count(key) > 1 or not has(key, "COLUMN_REF") for key in loose):
                raise Whole("its grouping sets have a constant, or a key within another")

    def finishing(self) -> Node:
        """The query over the columns v0, v1 and so on: first the keys, then the calls. It lacks its FROM."""
        query = self._query
        finishing = _select(replaced(self._names.items, self._combined), {})
        for clause, new in ("having", "where_clause"), ("qualify", "qualify"):
            if clause in query:
                finishing[new] = self._later(query[clause])
        if "modifiers" in query:
            finishing["modifiers"] = [
                own | {"orders": list(map(self._order, own["orders"]))} if "orders" in own else own
                for own in query["modifiers"]
            ]
        return finishing

    def _order(self, order: Node) -> Node:
        expression, name = order["expression"], bare_name(order["expression"])
        if number_in(expression) or (expression["class"] == "STAR" and "expr" not in expression):
            return order
        outputs = [
            place
            for place, item in enumerate(self._query["select_list"], 1)
            if caseless(item.get("alias") or item.get("column_names", [""])[-1]) == name
        ]
        if len(outputs) == 1:
            return order | {"expression": number(outputs[0])}
        later = self._later(expression)
        if outputs or later["class"] == "CONSTANT":
            raise Whole("its ORDER BY could mean two things")
        return order | {"expression": later}

    def _later(self, expression: Node) -> Node:
        """For HAVING, QUALIFY and ORDER BY, where an alias may come before a column."""

        def resolve(node: Node) -> Node | None:
            if _is_aggregate(node):
                return node
            name = bare_name(node) or ""
            meant = self._names.aliases.get(name)
            if not meant or meant == column(name) or not self._names.is_column(name):
                return None
            if not is_aggregating(self._query) or any(bare_name(own) == name for own in own_nodes(self.keys)):
                raise Whole(f"{unmarked(name)} is both a column and an alias")
            return meant

        finished: Node = replaced(self._names.resolved(replaced(expression, resolve)), self._combined)
        return finished

    def _combined(self, node: Node) -> Node | None:
        if node in self.keys and has(node, "COLUMN_REF"):
            return column(_COMBINED, f"v{self.keys.index(node)}")
        if _is_aggregate(node) or node["type"] == "GROUPING_FUNCTION":
            return column(_COMBINED, f"v{len(self.keys) + place_of(node, self.calls)}")
        if node["class"] in ("SUBQUERY", "LAMBDA", "STAR"):
            raise Whole(f"it has a {node['class'].lower()} outside its aggregates")
        if node["class"] == "COLUMN_REF":
            raise Whole(f"{unmarked(node['column_names'][-1])} is in no key, and in no aggregate that can be combined")
        return None


class _Cut:
    """Each piece is joined, filtered and summed up by the query's own keys."""

    shrinkage, way = _SHRINKAGE, "partial aggregates"

    def __init__(self, planner: Planner, query: Node, names: _Names) -> None:
        self._planner, self._query, self._names = planner, query, names
        self._keys: list[Node] = []
        self._partials: list[Node] = []

    def combining(self, grouping: _Grouping) -> Node:
        keys = list(map(self._lifted, grouping.keys))
        calls = list(map(self._call, grouping.calls))
        piece, around = self._halves()
        piece |= {"select_list": [*self._keys, *self._partials]} | _group_by(len(self._keys))
        stage = self._planner.add_stage(piece, self.shrinkage, self.way)
        values = [*keys, *(call(stage) for call in calls)]
        items = [value | {"alias": f"v{place}"} for place, value in enumerate(values)]
        return around(stage) | {"select_list": items} | _group_by(len(keys), grouping.sets)

    def _halves(self) -> tuple[Node, Callable[[Stage], Node]]:
        """The FROM and WHERE for each piece, and those for the combining query."""
        piece = _select([], self._query["from_table"], self._names.resolved(self._query.get("where_clause")))
        return piece, lambda stage: self._planner.parsed(f"FROM {quoted(stage.name)}")

    def _lifted(self, expression: Node) -> Node:
        """The same value, from the stage's keys."""
        return column(field_at(place_of(expression, self._keys)))

    def _summed(self, call: Node) -> None:
        """Told of each call that is to be computed for each piece."""

    def _call(self, call: Node) -> Callable[[Stage], Node]:
        if call["type"] == "GROUPING_FUNCTION":
            lifted = call | {"children": list(map(self._lifted, call["children"]))}
            return lambda _: lifted
        name, connection = call["function_name"], self._planner.connection
        recipe, arguments = _RECIPES[name], [argument["expression"] for argument in call.get("arguments", ())]
        is_plain = call.keys() <= _CALL_KEYS and "orders" not in call["order_bys"] and not call["export_state"]
        if not is_plain or len(arguments) != recipe.arguments or any("name" in it for it in call.get("arguments", ())):
            raise Whole(f"{name}() has an ORDER BY or arguments that cannot be combined")
        if call["distinct"]:
            # The values become keys, so each piece keeps its different ones.
            lifted = call | {"arguments": [{"expression": self._lifted(argument)} for argument in arguments]}
            lifted |= {"filter": self._lifted(call["filter"])} if "filter" in call else {}
            return lambda _: lifted
        self._summed(call)
        condition = {"filter": call["filter"]} if "filter" in call else {}
        places = [place_of(filled(connection, own, arguments) | condition, self._partials) for own in recipe.partials]

        def combined(stage: Stage) -> Node:
            at = [len(self._keys) + place for place in places]
            decimals = re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", stage.types[at[0]])
            unit = 10 ** int(decimals[1] if decimals else 0)
            return filled(connection, recipe.combined.format(*map(quoted, map(field_at, at)), unit=unit), [])

        return combined


class _EarlyCut(_Cut):
    """Each piece is summed up by all that the rest needs of it, and joined later. It then outlasts the other tables."""

    shrinkage, way = _EARLY_SHRINKAGE, "partial aggregates, before the join"

    def __init__(self, planner: Planner, query: Node, names: _Names, leaf: Node) -> None:
        super().__init__(planner, query, names)
        if not names.joins or names.is_natural:
            raise Whole("it has no join that can wait")
        self._leaf = leaf
        self._alias = next(name for name, side in names.sides.items() if side is leaf)
        everything = planner.parsed("FROM own")
        own = {
            name: set(map(caseless, planner.names(everything | {"from_table": side})))
            for name, side in names.sides.items()
        }
        self._all_columns = own.pop(self._alias)
        self._columns = self._all_columns.difference(*own.values(), names.sides)
        if not self._all_columns.union(*own.values()).isdisjoint(names.sides):
            raise Whole("a column and a table have one name")

    def _halves(self) -> tuple[Node, Callable[[Stage], Node]]:
        conditions = list(_conjuncts(self._names.resolved(self._query.get("where_clause"))))
        early = [condition for condition in conditions if self._is_own(condition)]
        late = [self._lifted(condition) for condition in conditions if condition not in early]
        shared = {
            name: self._lifted(column(self._alias, name)) for name in sorted(self._names.shared & self._all_columns)
        }
        stand_in: Node = {"type": "SUBQUERY", "alias": self._alias}

        def around(table: Node) -> Node:
            if table["type"] != "JOIN":
                return stand_in if table is self._leaf else table
            condition = {"condition": self._lifted(table["condition"])} if "condition" in table else {}
            return table | condition | {side: around(table[side]) for side in ("left", "right")}

        origin = around(self._query["from_table"])
        if not self._keys:
            raise Whole("a piece without rows would still give one")

        def combining(stage: Stage) -> Node:
            rows = self._planner.parsed(f"FROM {quoted(stage.name)}")
            rows["select_list"] += [key | {"alias": name} for name, key in shared.items()]
            stand_in["subquery"] = {"node": rows}
            return _select([], origin, _conjunction(late))

        return _select([], self._leaf | {"alias": self._alias}, _conjunction(early)), combining

    def _is_own(self, tree: Any) -> bool:
        """Whether it can be computed from a row of the large input alone."""
        if has(tree, "SUBQUERY", "LAMBDA", "STAR", "POSITIONAL_REFERENCE") or any(map(_hides_a_column, nodes(tree))):
            raise Whole("it cannot be told which table an expression reads")
        paths = [list(map(caseless, node["column_names"])) for node in nodes(tree) if "column_names" in node]
        if [self._alias] in paths:
            raise Whole("it takes a whole row")
        return all(path[0] in self._columns or path[0] == self._alias for path in paths)

    def _lifted(self, expression: Node) -> Node:
        def lift(node: Node) -> Node | None:
            return _Cut._lifted(self, node) if self._is_own(node) and has(node, "COLUMN_REF") else None

        lifted: Node = replaced(expression, lift)
        return lifted

    def _summed(self, call: Node) -> None:
        if not self._is_own(call):
            raise Whole("an aggregate needs the join")


def _is_aggregate(node: Node) -> bool:
    return node.get("class") == "FUNCTION" and node["function_name"] in _RECIPES


def _has_aggregate(tree: Any) -> bool:
    return any(map(_is_aggregate, own_nodes(tree)))


def _sides(table: Node) -> Iterator[Node]:
    if table["type"] == "JOIN":
        yield from _sides(table["left"])
        yield from _sides(table["right"])
    else:
        yield table


def _orders(query: Node) -> list[Node]:
    return [order for modifier in query.get("modifiers", ()) for order in modifier.get("orders", ())]


def _select(items: list[Node], origin: Node, condition: Node | None = None) -> Node:
    query = {"type": "SELECT_NODE", "cte_map": {}, "select_list": items, "from_table": origin}
    return query | {"aggregate_handling": "STANDARD_HANDLING"} | ({"where_clause": condition} if condition else {})


def _group_by(keys: int, sets: Sequence[Sequence[int]] = ()) -> Node:
    """By the first columns."""
    if not (keys or sets):
        return {}
    return {"group_expressions": [number(at + 1) for at in range(keys)], "group_sets": sets or [list(range(keys))]}


def _conjuncts(condition: Node | None) -> Iterator[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from _conjuncts(child)
    elif condition:
        yield condition


def _conjunction(conditions: list[Node]) -> Node | None:
    if len(conditions) < 2:
        return conditions[0] if conditions else None
    return {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "children": conditions}
