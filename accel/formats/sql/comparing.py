"""What differs between two datasets: columns, and rows as multisets or by key."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from accel.datasets.combining import LARGEST_EXACT_FLOAT, common_type
from accel.datasets.manifest import Column
from accel.datasets.reading import Block
from accel.formats.sql.connection import Connection
from accel.formats.sql.views import Source, add_view, sql_type
from accel.names import match_column

Row = Mapping[str, Any]


@dataclass(frozen=True)
class SchemaChange:
    """A type of None means that the column is absent on that side."""

    column: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Rows:
    count: int = 0
    samples: Sequence[Row] = ()


@dataclass(frozen=True)
class ChangedRow:
    """`before` and `after` hold only the columns that changed."""

    key: Row
    before: Row
    after: Row


@dataclass(frozen=True)
class Changes:
    count: int = 0
    by_column: Mapping[str, int] = field(default_factory=dict)
    samples: Sequence[ChangedRow] = ()


@dataclass(frozen=True)
class KeyFault:
    """Rows of one side, 'before' or 'after', whose key is 'null' or 'repeated'. They never count as changed."""

    side: str
    problem: str
    rows: Rows


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Rows are compared on the columns that both sides have. Their order does not count."""

    rows_before: int
    rows_after: int
    schema: Sequence[SchemaChange] = ()
    reordered_columns: bool = False
    # Rows that lie in the same parts on both sides, and so were not compared.
    shared_rows: int = 0
    added: Rows = Rows()
    removed: Rows = Rows()
    changed: Changes = Changes()
    key_faults: Sequence[KeyFault] = ()

    @property
    def differs(self) -> bool:
        rows = self.added.count or self.removed.count or self.changed.count
        return bool(self.schema or self.reordered_columns or rows)


def compare(before: Source, after: Source, *, keys: Sequence[str] = (), samples: int = 5) -> Difference:
    """With `keys`, a removed and an added row with the same key are one changed row."""
    old, new = before.types, after.types
    common = [name for name in old if name in new]
    keys = list(dict.fromkeys(match_column(key, common, "One of the two datasets") for key in keys))
    outline = Difference(
        rows_before=before.rows,
        rows_after=after.rows,
        schema=[SchemaChange(n, old.get(n), new.get(n)) for n in old | new if old.get(n) != new.get(n)],
        reordered_columns=common != [name for name in new if name in old],
    )
    if not common:
        return replace(outline, added=Rows(after.rows), removed=Rows(before.rows))
    sides = {"before": before.select(common), "after": after.select(common)}
    own = dict(zip(sides, _unshared(*sides.values()), strict=True))
    outline = replace(outline, shared_rows=before.rows - sum(stop - start for start, stop in own["before"]))
    if not (keys or any(own.values())):
        return outline
    with Connection() as connection:
        return _Comparison(connection, sides, own, keys, samples).fill(outline)


def _unshared(before: Source, after: Source) -> list[list[tuple[int, int]]]:
    """For each side, the spans of rows that are left when blocks over the same parts cancel out."""

    def identity(block: Block) -> Hashable:
        return block.rows, *((run.part, run.field) for run in block.runs), *block.offsets

    sides = [[(identity(block), block) for block in source.blocks()] for source in (before, after)]
    shared = Counter(key for key, _ in sides[0]) & Counter(key for key, _ in sides[1])
    spans = []
    for side in sides:
        unmatched, own = shared.copy(), list[tuple[int, int]]()
        for key, block in side:
            unmatched[key] -= 1
            if unmatched[key] < 0:
                start = own.pop()[0] if own and own[-1][1] == block.first_row else block.first_row
                own.append((start, block.first_row + block.rows))
        spans.append(own)
    return spans


def compared_as(first: Column, second: Column) -> str:
    """The SQL type in which two columns' values can be compared without loss: failing all else, text."""
    filled = [column for column in (first, second) if column.nulls < column.rows] or [first]
    kind = common_type(filled[0].type, filled[-1].type)
    if kind == "float64" and any(c.type == "int64" and max(-c.min, c.max) > LARGEST_EXACT_FLOAT for c in filled):
        kind = None
    return "VARCHAR" if kind in (None, "json") else sql_type(str(kind))


class _Comparison:
    """In SQL the columns are c0, c1 and so on. `delta` has each row that differs, and `n`: how many more are after."""

    def __init__(
        self,
        connection: Connection,
        sides: Mapping[str, Source],
        own: Mapping[str, Sequence[tuple[int, int]]],
        keys: Sequence[str],
        samples: int,
    ) -> None:
        self._connection, self._samples = connection, samples
        self._fields = {name: f"c{place}" for place, name in enumerate(sides["before"].types)}
        self._keys = {name: self._fields[name] for name in keys}
        self._key_list = ", ".join(self._keys.values())
        types = map(compared_as, sides["before"].columns, sides["after"].columns)
        self._casts = {name: f"{c}::{kind} AS {c}" for (name, c), kind in zip(self._fields.items(), types, strict=True)}
        for side, source in sides.items():
            add_view(connection, f"{side}_rows", replace(source, spans=own[side]), list(self._fields.values()))
            if keys:
                add_view(connection, f"{side}_keys", source.select(keys), list(self._keys.values()))

    def fill(self, outline: Difference) -> Difference:
        casts, fields = ", ".join(self._casts.values()), ", ".join(self._fields.values())
        both = f"SELECT {casts}, -1 AS s FROM before_rows UNION ALL SELECT {casts}, 1 FROM after_rows"
        self._connection.keep("delta", f"SELECT {fields}, sum(s)::BIGINT AS n FROM ({both}) GROUP BY ALL HAVING n <> 0")
        unpaired = "delta"
        if self._keys:
            faults = [fault for side in ("before", "after") for fault in self._key_faults(side)]
            outline = replace(outline, key_faults=faults, changed=self._changes())
            # A changed row is two rows of delta. Often there are no others, and the join can be saved.
            ((count,),) = self._connection.rows("SELECT count(*) FROM delta")
            if count == 2 * outline.changed.count:
                return outline
            unpaired = f"(FROM delta ANTI JOIN paired USING ({self._key_list}))"
        return replace(
            outline,
            added=self._rows(f"{unpaired} WHERE n > 0", self._fields),
            removed=self._rows(f"{unpaired} WHERE n < 0", self._fields),
        )

    def _key_faults(self, side: str) -> list[KeyFault]:
        casts = ", ".join(self._casts[name] for name in self._keys)
        null = " OR ".join(f"{key} IS NULL" for key in self._keys.values())
        counted = f"SELECT *, count(*) AS n FROM (SELECT {casts} FROM {side}_keys) GROUP BY ALL"
        self._connection.keep(f"{side}_faults", f"FROM ({counted}) WHERE n > 1 OR {null}")
        found = {"null": f"({null})", "repeated": f"NOT ({null})"}
        rows = {problem: self._rows(f"{side}_faults WHERE {test}", self._keys) for problem, test in found.items()}
        return [KeyFault(side, problem, own) for problem, own in rows.items() if own.count]

    def _changes(self) -> Changes:
        keys, using = self._key_list, f"USING ({self._key_list})"
        sound = f"delta ANTI JOIN before_faults {using} ANTI JOIN after_faults {using}"
        known = " AND ".join(f"{key} IS NOT NULL" for key in self._keys.values())
        self._connection.keep("paired", f"SELECT {keys} FROM {sound} WHERE {known} GROUP BY ALL HAVING count(*) = 2")
        others = {name: c for name, c in self._fields.items() if name not in self._keys}

        def pairs(chosen: str) -> str:
            old = f"FROM delta SEMI JOIN {chosen} {using} WHERE n < 0"
            return f"({old}) AS a JOIN (FROM delta WHERE n > 0) AS b {using}"

        tests = [f"a.{c} IS DISTINCT FROM b.{c}" for c in others.values()]
        counts = ", ".join(["count(*)", *(f"count(*) FILTER ({test})" for test in tests)])
        ((count, *by_column),) = self._connection.rows(f"SELECT {counts} FROM {pairs('paired')}")
        if not count:
            return Changes()
        shown = ", ".join(f"a.{c}, b.{c}, {test}" for c, test in zip(others.values(), tests, strict=True))
        first = pairs(f"(FROM paired ORDER BY ALL LIMIT {self._samples:d})")
        samples = []
        for row in self._sample(f"SELECT {keys}, {shown} FROM {first} ORDER BY {keys}"):
            triples = {name: row[len(self._keys) + 3 * place :][:3] for place, name in enumerate(others)}
            before, after = ({name: own[side] for name, own in triples.items() if own[2]} for side in (0, 1))
            samples.append(ChangedRow(dict(zip(self._keys, row, strict=False)), before, after))
        return Changes(count, {name: own for name, own in zip(others, by_column, strict=True) if own}, samples)

    def _rows(self, origin: str, fields: Mapping[str, str]) -> Rows:
        ((count,),) = self._connection.rows(f"SELECT coalesce(sum(abs(n)), 0)::BIGINT FROM {origin}")
        order = ", ".join({**self._keys, **fields}.values())
        select = f"SELECT {', '.join(fields.values())} FROM {origin} ORDER BY {order} LIMIT {self._samples:d}"
        return Rows(count, [dict(zip(fields, row, strict=True)) for row in self._sample(select)] if count else ())

    def _sample(self, select: str) -> list[tuple[Any, ...]]:
        return list(zip(*map(_python_values, self._connection.table(select).columns), strict=True))


def _python_values(values: pa.ChunkedArray) -> list[Any]:
    try:
        return list(values.to_pylist())
    except (OverflowError, ValueError):  # A year that Python cannot hold.
        return list(values.cast(pa.string()).to_pylist())
