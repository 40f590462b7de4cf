"""Counting the values of columns, or the numbers in each of some equal ranges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from accel.datasets.rows import StoredRows
from accel.sql.connection import Connection
from accel.sql.views import add_view


@dataclass(frozen=True)
class Histogram:
    """A row of `values` for each count. Bins are a column of text. `total` is how many there were before the cut."""

    values: pa.Table
    counts: Sequence[int]
    total: int


def histogram(source: StoredRows, *, most: int, toplist: bool = False) -> Histogram:
    """Of all the source's columns together. One column of numbers comes in order, in bins if it has too many."""
    names = [f"c{place}" for place in range(len(source.columns))]
    fields = ", ".join(names)
    kind = source.columns[0].type
    in_order = len(names) == 1 and not toplist and kind.startswith(("int", "float", "decimal"))
    with Connection() as connection:
        add_view(connection, "source", source, names)
        connection.keep("counted", f"SELECT {fields}, count(*) AS n FROM source GROUP BY ALL")
        ((total,),) = connection.rows("SELECT count(*) FROM counted")
        if in_order and total > most and (binned := _binned(connection, most, whole=kind.startswith("int"))):
            return Histogram(pa.table({source.columns[0].name: list(binned)}), list(binned.values()), len(binned))
        limit = total if in_order else most
        table = connection.table(f"FROM counted ORDER BY {'' if in_order else 'n DESC, '}{fields} LIMIT {limit:d}")
    return Histogram(table.select(names).rename_columns(list(source.types)), table["n"].to_pylist(), total)


def _binned(connection: Connection, most: int, *, whole: bool) -> dict[str | None, int] | None:
    """Nulls, NaN and infinities are counted apart, after the bins."""
    value = "c0::HUGEINT" if whole else "c0::DOUBLE"
    finite = "isfinite(c0::DOUBLE)"
    ((low, high, distinct),) = connection.rows(
        f"SELECT min({value}), max({value}), count(*) FROM counted WHERE {finite}"
    )
    if distinct <= most or low == high:
        return None
    if whole:
        low, high = int(low), int(high)
        width = -((low - high - 1) // most)
        labels = [f"{start} - {min(start + width - 1, high)}" for start in range(low, high + 1, width)]
        index = f"({value} - ({low})) // {width}"
    else:
        width = high / most - low / most
        digits = max(0, 2 - math.floor(math.log10(width)))
        # Rounded, so that a value on a printed edge is counted where the label says.
        edges = [round(low * (1 - place / most) + high * (place / most), digits) for place in range(1, most)]
        labels = [f"{start!r} - {stop!r}" for start, stop in zip([low, *edges], [*edges, high], strict=True)]
        index = f"CASE {' '.join(f'WHEN {value} < {e:.17e} THEN {i}' for i, e in enumerate(edges))} ELSE {most - 1} END"
    found = dict(
        connection.rows(f"SELECT ({index if most > 1 else 0})::INT, sum(n) FROM counted WHERE {finite} GROUP BY 1")
    )
    counts: dict[str | None, int] = {}
    for place, label in enumerate(labels):
        counts[label] = counts.get(label, 0) + int(found.get(place, 0))
    return counts | dict(connection.rows(f"SELECT c0::TEXT, n FROM counted WHERE {finite} IS NOT TRUE ORDER BY c0"))
