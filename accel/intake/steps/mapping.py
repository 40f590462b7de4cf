"""The map stage: one file's rows as rows of a model's tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import InputError
from accel.base.names import find_column
from accel.convert import Converter, Draft, Origin, Typing
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, Manifest, null_run
from accel.datasets.parts import Part, columns_over
from accel.intake.steps.blocks import refuse_emptied
from accel.intake.steps.files import Done, File, for_each
from accel.intake.steps.keys import Keys, block_keys, distinct_keys
from accel.intake.steps.numbering import numbered
from accel.intake.steps.references import duckdb_sql, key_column
from accel.intake.steps.row_stages import links_of
from accel.ops.row_blocks import Piece, Workbench
from accel.runtime.running_job import RunningJob
from accel.sql.expressions import Expression, RowFailure
from accel.sql.spelling import mentioned, only_name
from accel.sql.views import Source

# The converter's own remedies are options that a mapping does not have.
_CONVERTER_REMEDY = re.compile(r"(?:Correct the data, or pass|Say which, as in) [^\n]*$")
_REMEDY = "Correct the data, or make the mapping say what is meant, as with round, replace or to_date."
_EXACT_DIGITS = 16
_LONG_WHOLE_NUMBER = rf"^ *[-+]?\d{{{_EXACT_DIGITS},}}(\.0*)? *$"


@dataclass(frozen=True, kw_only=True)
class TableMap:
    """`types` has every column. `expressions` has SQL for the mapped ones, foreign keys included, without braces."""

    name: str
    types: Mapping[str, str]
    expressions: Mapping[str, str]
    is_referred_to: bool


def map_each(
    job: RunningJob, files: Sequence[File], tables: Sequence[TableMap], computed: Mapping[str, str] | None
) -> None:
    """Tables come after those that they refer to. Nested files have `computed`: the SQL of restructure's columns."""

    @cache
    def value(field: str, sql: str, types: tuple[tuple[str, str], ...]) -> Expression | str:
        """An expression, or the name of the column that it only repeats."""
        if (word := only_name(sql)) is not None and (column := find_column(word, dict(types))) is not None:
            return column
        return bench.expression(f"field {field!r}", duckdb_sql(bench.connection, sql), dict(types))

    def work(file: File) -> Done:
        link, datasets = file["source"], {}
        (source,) = links_of(file).sources
        for table in tables:
            if file["emptied"]:
                refuse_emptied(file["emptied"], _origins(table.expressions, computed or {}, link.manifest.by_name))
            types = tuple(source.types.items())
            values = {field: value(field, sql, types) for field, sql in table.expressions.items()}
            try:
                columns, key = _Mapper(job, bench, link, table, source).run(values, computed)
            except RowFailure as failure:
                raise failure.located(link) from None
            source = replace(source, columns=[*source.columns, key])
            datasets[table.name] = Manifest(columns=columns, rows=columns[0].rows, filename=file["name"])
        return Done(datasets=datasets)

    with Workbench(job) as bench:
        for_each(job, files, work, repr([tables, computed]))


class _Mapper:
    """One table of one file."""

    def __init__(self, job: RunningJob, bench: Workbench, link: Dataset, table: TableMap, source: Source) -> None:
        self._job, self._bench, self._link, self._table = job, bench, link, table
        self._sizes = [run.rows for run in source.columns[0].runs]
        self._key = key_column(table.name)
        self._source = source

    def run(
        self, values: Mapping[str, Expression | str], computed: Mapping[str, str] | None
    ) -> tuple[list[Column], Column]:
        """The table's columns, and the key that each row of the file has in it."""
        table, by_name = self._table, {column.name: column for column in self._source.columns}
        own_id, nulls = f"id_{table.name}", list(map(null_run, self._sizes))
        fields = self._fields(values)
        keys = None
        if table.is_referred_to:
            keys = distinct_keys(self._bench.connection, replace(self._source, columns=fields))
        elif computed is not None:
            read = _origins(table.expressions, computed, by_name)
            counters = sorted({f"i_{name[2:]}" if name.startswith("v_") else name for name in read} & by_name.keys())
            cells = [by_name[name] for name in sorted(read) if name.startswith("v_")]
            own = [field for field in fields if not table.expressions[field.name].startswith(f'"{key_column("")}')]
            keys = block_keys(self._bench.connection, self._source.select(counters), cells, own) if counters else None
        # Without excluded rows, `id` already counts from 1.
        is_whole = self._source.rows and by_name["id"].max == self._source.rows
        key = by_name["id"] if is_whole and not keys else self._key_column(keys)
        made = {column.name: column for column in (by_name["id_source"], replace(key, name=own_id), *fields)}
        columns = [made.get(name) or Column(name, kind, nulls, True) for name, kind in table.types.items()]
        return self._firsts(columns, keys) if keys else columns, replace(key, name=self._key)

    def _fields(self, values: Mapping[str, Expression | str]) -> list[Column]:
        """The value of each field on each row of the file. One that repeats a column of its type is not written."""
        types, by_name = self._table.types, {column.name: column for column in self._source.columns}
        lent = {f: by_name[v] for f, v in values.items() if isinstance(v, str) and by_name[v].type == types[f]}
        rest = {field: value for field, value in values.items() if field not in lent}
        columns = [replace(column, name=field) for field, column in lent.items()]
        if not (rest and self._source.rows):
            return columns + [Column(field, types[field], []) for field in rest]
        needed = {name for value in rest.values() for name in ([value] if isinstance(value, str) else value.reads)}
        name, connection = self._link.filename or "", self._bench.connection
        typing = Typing(types={field: types[field] for field in rest})
        # These need no converting. SQL's dates still do, since their years can pass 9999.
        computed = {field: value.type for field, value in rest.items() if isinstance(value, Expression)}
        ready = {field: kind for field, kind in computed.items() if kind == types[field] and "date" not in kind}
        converter = Converter(typing, list(rest), write_part=self._job.write_part, owner=name, source_types=ready)

        def evaluated(piece: Piece) -> pa.Table:
            with connection.twin() as twin:
                try:
                    arrays = [
                        piece.coded[value] if isinstance(value, str) else value.evaluate(twin, piece.coded, piece.rows)
                        for value in rest.values()
                    ]
                    for field, array in zip(rest, arrays, strict=True):
                        if types[field] == "float64":
                            _refuse_lost_digits(field, array)
                except RowFailure as failure:
                    raise RowFailure(piece.first_row + failure.row, str(failure)) from None
            return pa.table(arrays, names=list(rest))

        def draft(piece: Piece) -> Draft:
            return converter.draft(evaluated(piece))

        def again(indexes: Sequence[int]) -> Iterator[pa.Table]:
            pieces = dict(enumerate(self._bench.each(lambda piece: piece, self._source, needed)))
            return (evaluated(pieces.pop(index)) for index in indexes)

        drafts = self._bench.each(draft, self._source, needed)
        try:
            converted = converter.finish(drafts, again=again, origin=Origin(name, self._link.manifest.lines))
        except InputError as error:
            raise InputError(_CONVERTER_REMEDY.sub(_REMEDY, str(error))) from None
        return [*columns, *converted.columns]

    def _key_column(self, keys: Keys | None) -> Column:
        if not keys:
            return numbered(self._job, self._sizes, {})[0]
        parts, start = [], 0
        for size in self._sizes:
            parts.append(self._job.write_part(pa.table({"key": keys.numbers.slice(start, size)})))
            start += size
        return columns_over(parts, {"key": "int64"})[0]

    def _firsts(self, columns: Sequence[Column], keys: Keys) -> list[Column]:
        def kept(piece: Piece) -> Part:
            return piece.kept(keys.firsts.slice(piece.first_row, piece.rows).combine_chunks(), self._job.write_part)

        source = replace(self._source, columns=columns)
        return columns_over(self._bench.each(kept, source, source.types), source.types)


def _origins(expressions: Mapping[str, str], computed: Mapping[str, str], columns: Mapping[str, Column]) -> set[str]:
    """The loaded columns and the keys that the expressions rest on."""
    read = {name for sql in expressions.values() for name in mentioned(sql, columns)}
    for name, sql in reversed([*computed.items()]):
        if name in read:
            read = read - {name} | set(mentioned(sql, columns))
    return {name for name in read if name == "id" or name.startswith(("v_", "i_", key_column("")))}


def _refuse_lost_digits(field: str, values: pa.ChunkedArray) -> None:
    """The converter takes the nearest float, which suits a fraction but would change a long whole number."""
    if pa.types.is_floating(values.type):
        return
    texts = values.cast(pa.string())
    if (pc.max(pc.binary_length(texts)).as_py() or 0) < _EXACT_DIGITS:
        return
    for row in pc.indices_nonzero(pc.match_substring_regex(texts, _LONG_WHOLE_NUMBER)).to_pylist():
        if float(text := texts[row].as_py()) != Decimal(text):
            raise RowFailure(row, f"field {field!r} is a float, in which {text} would lose digits.")
