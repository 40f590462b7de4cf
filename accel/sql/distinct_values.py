"""Computing an expression over one repetitive column once for each different value."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from accel.datasets.arrays import contiguous, without_dictionary
from accel.sql.connection import Connection, SqlError
from accel.sql.expressions import Expression

_MOST_REMEMBERED = 1024


@dataclass(frozen=True)
class CodedExpression(Expression):
    """Its columns may be dictionary encoded."""

    # By a column's Arrow type: values, and their results. Replaced whole, so that threads can share it.
    _known: dict[pa.DataType, tuple[pa.Array, pa.Array]] = field(default_factory=dict, compare=False)

    def evaluate(self, connection: Connection, columns: Mapping[str, pa.ChunkedArray], rows: int) -> pa.ChunkedArray:
        if rows and len(self.reads) == 1 and pa.types.is_dictionary((only := columns[self.reads[0]]).type):
            # A dictionary may hold values that no row has. Only the rows can tell whether one of them fails.
            with suppress(SqlError):
                return pa.chunked_array([self._by_dictionary(connection, contiguous(only))])
        return super().evaluate(connection, {name: plain(columns[name]) for name in self.reads}, rows)

    def _by_dictionary(self, connection: Connection, coded: pa.DictionaryArray) -> pa.Array:
        values, places = coded.dictionary, coded.indices
        if coded.null_count:
            values, places = pa.concat_arrays([values, pa.nulls(1, values.type)]), places.fill_null(len(values))
        return self._results(connection, values).take(places)

    def _results(self, connection: Connection, values: pa.Array) -> pa.Array:
        """Piece after piece has the same few values, and a query costs more than looking them up."""
        known = self._known.get(values.type)
        if known and not (found := pc.index_in(values, known[0])).null_count:
            return known[1].take(found)
        asked = values
        if known and len(known[0]) + len(values) <= _MOST_REMEMBERED:
            asked = pa.concat_arrays([values, known[0].filter(pc.invert(pc.is_in(known[0], values)))])
        results = contiguous(self._values(connection, pa.table([asked], names=list(self.fields))))
        if len(asked) <= _MOST_REMEMBERED:
            self._known[values.type] = asked, results
        return results[: len(values)]


def plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([without_dictionary(values)]) if pa.types.is_dictionary(values.type) else values
