"""SQL expressions that are computed row by row, so that any block of rows can be computed alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from accel.convert.texts import as_texts, python_strings
from accel.datasets.dataset import Dataset
from accel.datasets.origins import line_of
from accel.datasets.types import arrow_type
from accel.sql import results, syntax
from accel.sql.casts import checked_cast, has_checked_casts
from accel.sql.connection import Connection, SqlError
from accel.sql.result_types import WIDE_INTEGER, stored_as
from accel.sql.rewriting import Rewriter, bracketed
from accel.sql.spelling import Spelling, mentioned, quoted

_ROWS, _NUMBER = "accel rows", "accel row number"
_LONGEST_SHOWN = 200
_OTHER_ROWS = "needs other rows, and is computed one row at a time here. Use the sql method for it."
_CROSS_ROW_SIGNS = ("cannot contain aggregates", "cannot contain window", "UNNEST not supported")


class RowFailure(SqlError):
    """An expression failed on one row. `row` counts from 0 in whatever the raiser was given."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row

    def located(self, link: Dataset) -> "RowFailure":
        """With the file and the line in its message, for a row of `link`."""
        remedy = "Correct the value, or write try(...) to get NULL."
        return RowFailure(self.row, f"{place_of(link, self.row)}: {self}\n{remedy}")


def place_of(link: Dataset, row: int) -> str:
    line = line_of(link.manifest, row)
    file = f"{link.filename}, " if link.filename else ""
    return f"{file}{f'line {line:,}, ' if line else ''}row {row + 1:,} of {link}"


@dataclass(frozen=True)
class Expression:
    """`reads` are the columns that it may use, and `fields` their names in `select`."""

    label: str
    reads: Sequence[str]
    fields: Sequence[str]
    type: str
    select: str
    # A subquery runs as a join, which may give the rows in any order.
    needs_numbers: bool

    def evaluate(self, connection: Connection, columns: Mapping[str, pa.ChunkedArray], rows: int) -> pa.ChunkedArray:
        """Raises RowFailure for the first row that fails."""
        arrays = [columns[name] for name in self.reads] or [pa.repeat(False, rows)]
        table = pa.Table.from_arrays(arrays, names=list(self.fields))
        try:
            return self._values(connection, table)
        except SqlError as error:
            raise self._first_failure(connection, table, error) from None

    def _values(self, connection: Connection, table: pa.Table) -> pa.ChunkedArray:
        if self.needs_numbers:
            table = table.append_column(_NUMBER, pa.arange(0, table.num_rows))
        connection.add_table(_ROWS, table)
        values = connection.table(self.select).column(0)
        results.refuse_infinities(self.label, values)
        return values

    def _first_failure(self, connection: Connection, table: pa.Table, error: SqlError) -> SqlError:
        start, stop = 0, table.num_rows
        while stop > start:
            middle = (start + stop + 1) // 2
            try:
                self._values(connection, table[start:middle])
                start = middle
            except SqlError as narrower:
                if middle - start == 1:
                    shown = described(self.reads, table[start:middle].columns)[0].as_py()
                    cause = narrower.brief.partition(" when casting from source")[0]
                    return RowFailure(start, f"{self.label} fails{' on ' if shown else ''}{shown}: {cause}")
                stop = middle
        return error


def compile_expression(
    connection: Connection, label: str, sql: str, types: Mapping[str, str], *, condition: bool = False
) -> Expression:
    """Check `sql` against columns of these types. `label` is what messages call it, such as "column 'login'"."""
    try:
        return _compiled(connection, label, sql, types, condition)
    except SqlError as error:
        # The line that DuckDB shows is our statement around the expression.
        cause = error.brief
        if any(sign in cause for sign in _CROSS_ROW_SIGNS):
            cause = f"It {_OTHER_ROWS}"
        raise SqlError(f"In {label}, {sql}\n{cause}") from None


def _compiled(connection: Connection, label: str, sql: str, types: Mapping[str, str], condition: bool) -> Expression:
    spelling = Spelling(types)
    body = bracketed(spelling.respelled(sql))
    tree = connection.syntax(f"SELECT {body}")
    syntax.refuse_unrepeatable(tree, types)
    if syntax.table_names(tree):
        raise SqlError(f"A subquery over a table {_OTHER_ROWS}")
    if any(node.get("type") in ("STAR", "POSITIONAL_REFERENCE") for node in syntax.nodes(tree)):
        raise SqlError("Name each column: *, COLUMNS and #1 are not available here.")
    reads = mentioned(sql, types)
    fields = list(map(spelling.of, reads)) or [" "]
    kinds = [_arrow_type(types[name]) for name in reads] or [pa.bool_()]
    connection.known_columns = list(types)
    connection.add_table(_ROWS, pa.schema(zip(fields, kinds, strict=True)).empty_table())
    # WHERE allows no aggregate, window or unnest, not even inside a macro.
    ((_, sql_type),) = connection.describe(f"SELECT {body} FROM {quoted(_ROWS)} WHERE {body} IS NULL")
    if not has_checked_casts(tree):
        checked = Rewriter(connection, checked_cast).text_of(tree)
        body = bracketed(checked.removeprefix("SELECT ")) if checked else body
    if not condition:
        column_type, output = stored_as(label, sql_type, body)
    elif sql_type in ("BOOLEAN", '"NULL"'):
        column_type, output = "bool", f"{body} IS TRUE"
    else:
        raise SqlError(f"It gives {sql_type}, not true or false. Compare it with something.")
    joins = any(node.get("class") == "SUBQUERY" for node in syntax.nodes(tree))
    order = f" ORDER BY {quoted(_NUMBER)}" if joins else ""
    return Expression(label, reads, fields, column_type, f"SELECT {output} FROM {quoted(_ROWS)}{order}", joins)


def described(names: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    """For each row, text such as: a = '1', b = NULL. With no names, empty text."""
    pieces = []
    for name, values in zip(names, columns, strict=False):
        texts = pc.utf8_slice_codeunits(readable(values), 0, _LONGEST_SHOWN)
        pieces.append(pc.binary_join_element_wise(f"{name} = '", texts, "'", "").fill_null(f"{name} = NULL"))
    return pc.binary_join_element_wise(*pieces, ", ") if pieces else pa.repeat("", len(columns[0]))


def readable(values: pa.ChunkedArray) -> pa.Array:
    """Values as valid text, with nulls kept."""
    texts = as_texts(values)
    if values.type == pa.binary():
        texts = pa.array([text.encode(errors="backslashreplace") for text in python_strings(texts)], pa.string())
    return pc.if_else(values.is_valid().combine_chunks(), texts, None)


def _arrow_type(column_type: str) -> pa.DataType:
    return pa.decimal128(38, 0) if column_type == WIDE_INTEGER else arrow_type(column_type)
