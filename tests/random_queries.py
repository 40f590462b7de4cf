"""Seeded tables and queries that reach for the corners of splitting, and a check of an answer against DuckDB's own."""

import math
from datetime import date, timedelta
from decimal import Decimal

import pyarrow as pa

KINDS = {
    "id": pa.int64(),
    "k": pa.string(),
    "g": pa.int32(),
    "n": pa.int64(),
    "x": pa.float64(),
    "m": pa.decimal128(9, 2),
    "d": pa.date32(),
    "s": pa.string(),
}


def some_rows(dice, count):
    """`id` is unique. `s` is a number in text, except where `k` is 'z', which no lookup has."""

    def row():
        values = {
            "k": dice.choice("abcdz"),
            "g": dice.randrange(3),
            "n": dice.choice([dice.randrange(-5, 6), 2**55]),
            "x": dice.uniform(-1, 9),
            "m": Decimal(dice.randrange(500)) / 100,
            "d": date(2024, 1, 30) + timedelta(dice.randrange(4)),
        }
        values = {name: None if dice.random() < 0.2 else value for name, value in values.items()}
        return values | {"id": dice.getrandbits(50), "s": "?" if values["k"] == "z" else str(dice.randrange(9))}

    return pa.Table.from_pylist([row() for _ in range(count)], pa.schema(KINDS))


def some_lookup(dice):
    """With a key twice, a null key and one that no row has."""
    keys = ["a", "a", "b", dice.choice("cd"), "q", None]
    return pa.table({"k": keys, "name": [dice.choice(["u", "v", None]) for _ in keys[1:]] + ["w"], "r": range(1, 7)})


_SOURCES = [
    *["t"] * 12,
    "(SELECT * FROM t WHERE g > 0) t",
    "(SELECT * REPLACE (n % 7 AS n) FROM t) t",
    "(FROM t WHERE k IN (SELECT k FROM l)) t",
    "(FROM t WHERE false) t",
    "kept t",
    "(FROM t UNION ALL FROM t) t",
    "(FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY id) < 3) t",
    "(FROM t ORDER BY id LIMIT 9) t",
]
_JOINS = [
    *["{} JOIN l USING (k)"] * 6,
    *(f"{{}} {kind} JOIN l USING (k)" for kind in ("LEFT", "RIGHT", "FULL")),
    *(f"l {kind} JOIN {{}} USING (k)" for kind in ("", "LEFT", "RIGHT")),
    "{} NATURAL JOIN l",
    "{} JOIN (SELECT k AS lk, name, r FROM l) l ON k = lk AND g < r",
    "{} LEFT JOIN (SELECT k AS lk, name, r FROM l) l ON t.k IS NOT DISTINCT FROM lk AND g > 0",
    "{} ASOF JOIN (SELECT name, r FROM l) l ON g >= r",
    "{}, (SELECT max(name) AS name, sum(r) AS r FROM l) l",
    "{} JOIN (SELECT k, min(s) AS name, count(*) AS r FROM t GROUP BY k) l USING (k)",
]
_ALONE = ["{}", "{}", "{}", "{} SEMI JOIN l USING (k)", "{} ANTI JOIN l ON t.k = l.k"]
_KEYS = ["k", "K", "t.k", "g", "t.g", "g + 1", "d", "month(d)", "m > 2", "upper(k)", "g::tinyint", "'c'", "to_json(g)"]
_VALUES = ["n", "x", "m", "g", "x::float", "t.n + g", "coalesce(m, 1)", "1"]
_CONDITIONS = ["x > 2", "g IS NULL", "k <> 'z'", "id < 0", "g = 1 OR m > 3", "n < (SELECT max(r) FROM l)"]
_AGGREGATES = [
    *("count(*)", "count({})", "sum({})", "sum({})", "avg({})", "min({})", "max({})", "count(DISTINCT {})"),
    *("stddev({} % 9)", "var_pop({} % 9)", "count_if({} > 2)", "bool_or({} > 2)::int", "arg_max({}, id)", "bit_xor(g)"),
]


def some_query(dice):
    """Over the tables `t` and `l`, and whether its order is fully given."""
    pick, chance = dice.choice, lambda share: dice.random() < share
    has_lookup = chance(0.5)
    origin = pick(_JOINS if has_lookup else _ALONE).format(pick(_SOURCES))
    keys = _KEYS + has_lookup * ["name", "l.name", "name || k", "r"]
    values = _VALUES + has_lookup * ["r * x"]
    conditions = _CONDITIONS + has_lookup * ["r > 1", "name = 'u' OR g = 0"]
    if chance(0.4):
        origin += " WHERE " + " AND ".join(f"({own})" for own in dice.sample(conditions, pick([1, 1, 2])))

    def aggregate():
        call = pick(_AGGREGATES).format(pick(values)) if chance(0.97) else pick(["median(g)", "geomean(g + 1)"])
        return f"{call} FILTER ({pick(conditions)})" if chance(0.2) and call[-1] == ")" and "geo" not in call else call

    is_ordered = False
    if chance(0.25):
        items = [f"{own} AS c{at}" for at, own in enumerate(dice.sample(keys + values, 2))]
        order = pick(
            ["", "", "ORDER BY ALL", "ORDER BY c0 DESC NULLS FIRST, -id, 2 LIMIT 7 OFFSET 2", "ORDER BY id, 1, 2"]
        )
        distinct = "DISTINCT" if "id" not in order and chance(0.3) else ""
        text, is_ordered = f"SELECT {distinct} {', '.join(items)} FROM {origin} {order}", bool(order)
    else:
        chosen = dice.sample(keys, pick([0, 1, 1, 2]))
        # An alias may be a column's name too.
        names = dice.sample(["c0", "c1", "c2", "c3", "g", "x"], len(chosen) + 1)
        total = names.pop()
        items = [f"{key} AS {name}" if chance(0.7) else key for key, name in zip(chosen, names, strict=True)]
        shape = pick(["{}", "{}", "{} + 1", "coalesce({}, 0) / 2", "sum({}) OVER ()", "{} + count(*)"])
        items += [f"{shape.format(aggregate())} AS {total}", aggregate()]
        places = ", ".join(str(at + 1) for at in range(len(chosen)))
        by = pick([places, "ALL", ", ".join(chosen), ", ".join(names), f"ROLLUP ({', '.join(chosen)})"])
        text = f"SELECT {', '.join(items)} FROM {origin}" + (f" GROUP BY {by}" if chosen else "")
        text += pick(["", "", "", " HAVING count(*) > 3", f" HAVING {total} > 1.23", " HAVING sum(x) > 9"])
        if chosen and "ROLLUP" not in by and chance(0.4):
            first = pick(["", "count(*) DESC, ", "max(id) % 3, ", *["g, ", "-g, "] * ("g" in names + chosen)])
            text, is_ordered = f"{text} ORDER BY {first}{places}{pick(['', ' LIMIT 3'])}", "g" not in first
    if not is_ordered and chance(0.25):
        text = pick(["FROM ({})", "FROM ({}) q(a)", "FROM (WITH q AS ({}) FROM q UNION ALL FROM q)"]).format(text)
    return f"WITH kept AS (FROM t WHERE m < 4) {text}", is_ordered


def are_alike(ours, theirs, *, is_ordered):
    """Rows as tuples, with floats equal within rounding."""

    def rank(row):
        return [f"{value + 1e-7:.5e}" if isinstance(value, float) else str(value) for value in row]

    def is_alike(one, other):
        if isinstance(one, float) and isinstance(other, float):
            return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-9)
        return one == other

    if not is_ordered:
        ours, theirs = sorted(ours, key=rank), sorted(theirs, key=rank)
    return len(ours) == len(theirs) and all(all(map(is_alike, *pair)) for pair in zip(ours, theirs, strict=True))
