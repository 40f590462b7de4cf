"""Datasets as SQL: straight from their Parquet parts where the columns line up, and through Arrow elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import pyarrow as pa

from accel.datasets import parquet
from accel.datasets.combining import concatenated
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column
from accel.datasets.reading import Block, blocks
from accel.datasets.types import arrow_type
from accel.error import StoreError
from accel.formats.sql.connection import Connection
from accel.formats.sql.spelling import literal, quoted
from accel.parallel import ordered_map
from accel.store.store import Store

_MOST_SCANS = 32
_GLOB_CHARACTERS = frozenset("*?[\\")
_SQL_TYPES = {
    "unicode": "VARCHAR",
    "ascii": "VARCHAR",
    "json": "JSON",
    "bytes": "BLOB",
    "pickle": "BLOB",
    "bool": "BOOLEAN",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "datetime": "TIMESTAMP",
    "datetimetz": "TIMESTAMPTZ",
}


@dataclass(frozen=True)
class Source:
    """Columns of equal length. With `spans`, only the rows from each start up to its stop."""

    store: Store
    columns: Sequence[Column]
    rows: int
    spans: Sequence[tuple[int, int]] | None = None

    @classmethod
    def of(cls, links: Sequence[Dataset], names: Sequence[str] | None = None) -> Self:
        """The links end to end. There must be at least one."""
        return cls(links[0].store, concatenated(links, names), sum(link.manifest.rows for link in links))

    @property
    def types(self) -> dict[str, str]:
        return {column.name: column.type for column in self.columns}

    def select(self, names: Sequence[str]) -> Self:
        by_name = {column.name: column for column in self.columns}
        return replace(self, columns=[by_name[name] for name in names])

    def blocks(self) -> list[Block]:
        spans = [(0, self.rows)] if self.spans is None else self.spans
        return [block for start, stop in spans for block in blocks(self.store, self.columns, start, stop)]


def sql_type(column_type: str) -> str:
    return _SQL_TYPES.get(column_type) or column_type.upper()


def add_view(
    connection: Connection, name: str, source: Source, names: Sequence[str], *, row_number: str | None = None
) -> None:
    """A view of the source's rows in order, with its columns called `names`. `row_number` adds one, from 0."""
    pieces = source.blocks()
    if not source.columns and not row_number:
        select = f'SELECT NULL AS " " FROM range({sum(block.rows for block in pieces)})'
    elif row_number or not (select := _from_parts(connection, source, pieces, names)):
        select = _from_stream(connection, source, pieces, names, row_number)
    connection.add_view(name, select)


def _from_parts(connection: Connection, source: Source, pieces: Sequence[Block], names: Sequence[str]) -> str:
    """Empty unless each block is the whole of one part."""
    paths = []
    for block in pieces:
        parts = {run.part for run in block.runs if run.part}
        if len(parts) > 1 or any(run.part and run.rows != block.rows for run in block.runs):
            return ""
        paths.append(source.store.part_path(parts.pop()) if parts else "")
    if _GLOB_CHARACTERS.intersection("".join(paths)):
        return ""
    # One scan reads every file as if it were like the first, so only parts that are alike can share one.
    scans = []
    for fields, group in groupby(zip(pieces, paths, strict=True), key=lambda pair: _fields(*pair)):
        members, files = zip(*group, strict=True)
        origin = f"read_parquet([{', '.join(map(literal, files))}], hive_partitioning = false)"
        outputs = _outputs(source, fields[0], names)
        scans.append(f"SELECT {outputs} FROM {origin if files[0] else f'range({sum(b.rows for b in members)})'}")
    if len(scans) > _MOST_SCANS:
        return ""
    connection.allow_files(filter(None, paths))
    return " UNION ALL ".join(scans)


def _fields(block: Block, path: str) -> tuple[list[str], pa.Schema | None]:
    """Each column's place in the part, since DuckDB renames fields that clash; and the part's schema."""
    if not path:
        return ["NULL"] * len(block.runs), None
    try:
        schema = parquet.schema_of(path)
    except (OSError, pa.ArrowInvalid) as error:
        raise StoreError(f"The part {path} is damaged: {error}") from None
    return [f"#{schema.get_field_index(run.field) + 1}" if run.part else "NULL" for run in block.runs], schema


def _from_stream(
    connection: Connection, source: Source, pieces: Sequence[Block], names: Sequence[str], row_number: str | None
) -> str:
    fields = [f"c{place}" for place in range(len(names))]
    schema = pa.schema(zip(fields, (arrow_type(column.type) for column in source.columns), strict=True))
    outputs = [_outputs(source, fields, names)] if names else []
    if row_number:
        schema = schema.append(pa.field("n", pa.int64()))
        outputs.append(f"n AS {quoted(row_number)}")

    def read(block: Block) -> pa.Table:
        numbers = [pa.arange(block.first_row, block.first_row + block.rows)] if row_number else []
        return pa.Table.from_arrays([*block.read().columns, *numbers], schema=schema)

    def tables() -> Iterator[pa.Table]:
        return ordered_map(read, pieces) if len(pieces) > 1 else map(read, pieces)

    return f"SELECT {', '.join(outputs)} FROM {connection.add_stream(schema, tables)}"


def _outputs(source: Source, fields: Sequence[str], names: Sequence[str]) -> str:
    return ", ".join(
        f"CAST({field} AS {sql_type(column.type)}) AS {quoted(name)}"
        for field, column, name in zip(fields, source.columns, names, strict=True)
    )
