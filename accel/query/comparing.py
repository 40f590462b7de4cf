"""What differs between two datasets: columns, and rows as multisets or by key."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from accel.base.names import match_column
from accel.base.parallel import core_count
from accel.datasets.combining import LARGEST_EXACT_FLOAT, common_type
from accel.datasets.manifest import Column
from accel.datasets.reading import Block
from accel.datasets.rows import StoredRows
from accel.sql.connection import MB_PER_THREAD, Connection
from accel.sql.views import add_view, sql_type

Row = Mapping[str, Any]

_SIDES = ("before", "after")
_WIDE_COLUMNS = 50


@dataclass(frozen=True)
class SchemaChange:
    """A type of None means that the column is absent on that side."""

    column: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Sampled:
    """So many rows, and the first few of them."""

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
    rows: Sampled


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Rows are compared on the columns that both sides have. Their order does not count."""

    rows_before: int
    rows_after: int
    schema: Sequence[SchemaChange] = ()
    reordered_columns: bool = False
    # Rows that lie in the same parts on both sides, and so were not compared.
    shared_rows: int = 0
    added: Sampled = Sampled()
    removed: Sampled = Sampled()
    changed: Changes = Changes()
    key_faults: Sequence[KeyFault] = ()

    @property
    def differs(self) -> bool:
        rows = self.added.count or self.removed.count or self.changed.count
        return bool(self.schema or self.reordered_columns or rows)


def compare(before: StoredRows, after: StoredRows, *, keys: Sequence[str] = (), samples: int = 5) -> Difference:
    """With `keys`, a removed and an added row with the same key are one changed row."""
    old, new = before.types, after.types
    common = [name for name in old if name in new]
    keys = list(dict.fromkeys(match_column(key, common, "One of the two datasets") for key in keys))
    outline = Difference(
        rows_before=before.count,
        rows_after=after.count,
        schema=[SchemaChange(n, old.get(n), new.get(n)) for n in old | new if old.get(n) != new.get(n)],
        reordered_columns=common != [name for name in new if name in old],
    )
    if not common:
        return replace(outline, added=Sampled(after.count), removed=Sampled(before.count))
    sides = {"before": before.select(common), "after": after.select(common)}
    own = dict(zip(sides, _unshared(*sides.values()), strict=True))
    outline = replace(outline, shared_rows=before.count - sum(stop - start for start, stop in own["before"]))
    if not (keys or any(own.values())):
        return outline
    # DuckDB fills whatever it is allowed before it turns to the disk. Only wide rows need its usual allowance.
    with Connection(memory_mb=MB_PER_THREAD * core_count() if len(common) < _WIDE_COLUMNS else None) as connection:
        return _Comparison(connection, sides, own, keys, samples).fill(outline)


def _unshared(before: StoredRows, after: StoredRows) -> list[list[tuple[int, int]]]:
    """For each side, the spans of rows that are left when blocks over the same parts cancel out."""

    def identity(block: Block) -> Hashable:
        return block.rows, *block.places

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
    filled = [column for column in (first, second) if not column.is_all_null] or [first]
    kind = common_type(filled[0].type, filled[-1].type)
    if kind == "float64" and any(c.type == "int64" and max(-c.min, c.max) > LARGEST_EXACT_FLOAT for c in filled):
        kind = None
    return "VARCHAR" if kind in (None, "json") else sql_type(str(kind))


class _Comparison:
    """In SQL the columns are c0, c1 and so on. `delta` has rows that differ, and `n`: how many more are after."""

    def __init__(
        self,
        connection: Connection,
        sides: Mapping[str, StoredRows],
        own: Mapping[str, Sequence[tuple[int, int]]],
        keys: Sequence[str],
        samples: int,
    ) -> None:
        self._connection, self._samples = connection, samples
        self._fields = {name: f"c{place}" for place, name in enumerate(sides["before"].types)}
        self._keys = {name: self._fields[name] for name in keys}
        self._key_list = ", ".join(self._keys.values())
        pairs = list(zip(sides["before"].columns, sides["after"].columns, strict=True))
        self._kinds = {old.name: compared_as(old, new) for old, new in pairs}
        # With the keys in the same parts, rows pair up by position, and other columns in the same parts are equal.
        same = {old.name for old, new in pairs if (old.type, list(old.runs)) == (new.type, list(new.runs))}
        settled = same if same.issuperset(keys) else keys
        self._others = {name: c for name, c in self._fields.items() if name not in settled}
        for side, source in sides.items():
            add_view(connection, f"{side}_rows", source.within(own[side]), list(self._fields.values()))
            if keys:
                add_view(connection, f"{side}_keys", source.select(keys), list(self._keys.values()))
                paired = self._keys | self._others
                unshared = source.within(own[side]).select(list(paired))
                add_view(connection, f"{side}_paired", unshared, list(paired.values()))

    def fill(self, outline: Difference) -> Difference:
        if not self._keys:
            self._keep_delta("")
            return replace(outline, added=self._delta("n > 0"), removed=self._delta("n < 0"))
        faults = [fault for side in _SIDES for fault in self._key_faults(side)]
        added, removed, changed, *by_column = self._keep_summary()
        # Rows with a faulty key are compared as multisets. Of the rest, only the samples are fetched.
        wanted = [f"SELECT {self._key_list} FROM {side}_faults" for side in _SIDES if faults]
        wanted += [self._first(kind) for kind, count in (("added", added), ("removed", removed)) if count]
        if wanted:
            alike = " AND ".join(f"t.{key} IS NOT DISTINCT FROM w.{key}" for key in self._keys.values())
            self._keep_delta(f"SEMI JOIN ({' UNION ALL '.join(wanted)}) AS w ON {alike}")
            outline = replace(outline, added=self._delta("n > 0", added), removed=self._delta("n < 0", removed))
        counts = {name: count for name, count in zip(self._others, by_column, strict=True) if count}
        changes = Changes(changed, counts, self._changed_rows(counts)) if changed else Changes()
        return replace(outline, key_faults=faults, changed=changes)

    def _cast(self, view: str, fields: Mapping[str, str]) -> str:
        casts = ", ".join(f"{c}::{self._kinds[name]} AS {c}" for name, c in fields.items())
        return f"(SELECT {casts} FROM {view})"

    def _keep_delta(self, join: str) -> None:
        old, new = (f"{self._cast(f'{side}_rows', self._fields)} AS t {join}" for side in _SIDES)
        both = f"SELECT *, -1 AS s FROM {old} UNION ALL SELECT *, 1 FROM {new}"
        fields = ", ".join(self._fields.values())
        self._connection.keep("delta", f"SELECT {fields}, sum(s)::BIGINT AS n FROM ({both}) GROUP BY ALL HAVING n <> 0")

    def _delta(self, test: str, unpaired: int = 0) -> Sampled:
        """`unpaired` counts rows with a sound key, of which `delta` has only the first."""
        rows = self._rows(f"delta WHERE {test}", self._fields)
        return replace(rows, count=rows.count + unpaired - min(unpaired, self._samples or 1))

    def _key_faults(self, side: str) -> list[KeyFault]:
        null = " OR ".join(f"{key} IS NULL" for key in self._keys.values())
        counted = f"SELECT *, count(*) AS n FROM {self._cast(f'{side}_keys', self._keys)} GROUP BY ALL"
        self._connection.keep(f"{side}_faults", f"FROM ({counted}) WHERE n > 1 OR {null}")
        found = {"null": f"({null})", "repeated": f"NOT ({null})"}
        rows = {problem: self._rows(f"{side}_faults WHERE {test}", self._keys) for problem, test in found.items()}
        return [KeyFault(side, problem, own) for problem, own in rows.items() if own.count]

    def _keep_summary(self) -> tuple[Any, ...]:
        """One join of the rows with sound keys gives all the counts, and leaves the first keys of each kind."""
        using, keys = f"USING ({self._key_list})", list(self._keys.values())
        sound = f"ANTI JOIN before_faults {using} ANTI JOIN after_faults {using} WHERE "
        sound += " AND ".join(f"{key} IS NOT NULL" for key in keys)
        old, new = (f"(FROM {self._cast(f'{side}_paired', self._keys | self._others)} {sound})" for side in _SIDES)
        added, removed = f"a.{keys[0]} IS NULL", f"b.{keys[0]} IS NULL"
        tests = [f"NOT ({added} OR {removed}) AND a.{c} IS DISTINCT FROM b.{c}" for c in self._others.values()]
        kinds = {"added": added, "removed": removed, "changed": " OR ".join(["false", *tests])}
        counts = [f"count(CASE WHEN {test} THEN 1 END)" for test in (*kinds.values(), *tests)]
        packed = ", ".join(f"{key} := {key}" for key in keys)
        firsts = [
            f"min(struct_pack({packed}), {self._samples or 1:d}) FILTER ({test}) AS {kind}"
            for kind, test in kinds.items()
        ]
        outputs = f"[{', '.join(counts)}] AS counts, {', '.join(firsts)}"
        self._connection.keep("summary", f"SELECT {outputs} FROM {old} AS a FULL JOIN {new} AS b {using}")
        return tuple(self._connection.rows("SELECT counts FROM summary")[0][0])

    def _first(self, kind: str) -> str:
        return f"SELECT unnest({kind}, recursive := true) FROM summary"

    def _changed_rows(self, names: Collection[str]) -> list[ChangedRow]:
        keys, others = self._key_list, {name: self._fields[name] for name in names}
        chosen = f"SEMI JOIN ({self._first('changed')}) USING ({keys})"
        old, new = (f"(FROM {self._cast(f'{side}_paired', self._keys | others)} {chosen})" for side in _SIDES)
        shown = ", ".join(f"a.{c}, b.{c}, a.{c} IS DISTINCT FROM b.{c}" for c in others.values())
        samples = []
        for row in self._sample(f"SELECT {keys}, {shown} FROM {old} AS a JOIN {new} AS b USING ({keys})", keys):
            triples = {name: row[len(self._keys) + 3 * place :][:3] for place, name in enumerate(others)}
            before, after = ({name: own[side] for name, own in triples.items() if own[2]} for side in (0, 1))
            samples.append(ChangedRow(dict(zip(self._keys, row, strict=False)), before, after))
        return samples

    def _rows(self, origin: str, fields: Mapping[str, str]) -> Sampled:
        ((count,),) = self._connection.rows(f"SELECT coalesce(sum(abs(n)), 0)::BIGINT FROM {origin}")
        select, order = (
            f"SELECT {', '.join(fields.values())} FROM {origin}",
            ", ".join({**self._keys, **fields}.values()),
        )
        return Sampled(
            count, [dict(zip(fields, row, strict=True)) for row in self._sample(select, order)] if count else ()
        )

    def _sample(self, select: str, order: str) -> list[tuple[Any, ...]]:
        table = self._connection.table(f"{select} ORDER BY {order} LIMIT {self._samples:d}")
        return list(zip(*map(_python_values, table.columns), strict=True))


def _python_values(values: pa.ChunkedArray) -> list[Any]:
    try:
        return list(values.to_pylist())
    except (OverflowError, ValueError):  # A year that Python cannot hold.
        return list(values.cast(pa.string()).to_pylist())
