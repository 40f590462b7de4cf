"""Which of a file's rows become rows of a table, and the key that each row of the file then has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import pyarrow as pa

from accel.datasets.manifest import Column
from accel.sql.connection import Connection
from accel.sql.views import Source, add_view


@dataclass(frozen=True)
class Keys:
    """For each row of the file: its number in the table, or null; and whether it is the first with that number."""

    numbers: pa.ChunkedArray
    firsts: pa.ChunkedArray


def distinct_keys(connection: Connection, values: Source) -> Keys:
    """Equal rows share a key. A row with nothing in it has none."""
    with connection.twin() as twin:
        names = _viewed(twin, values)
        return _numbered(twin, names, f"greatest({', '.join(f'{name} IS NOT NULL' for name in names)})")


def block_keys(connection: Connection, counters: Source, *payloads: Sequence[Column]) -> Keys:
    """A key for each combination of blocks that `counters` tell apart, if it has a value in each of `payloads`.

    A row that only repeats the outer blocks of another is there for some unrelated block, and has none.
    """
    with connection.twin() as twin:
        names = iter(_viewed(twin, replace(counters, columns=[*chain(counters.columns, *payloads)])))
        blocks, *groups = (list(islice(names, len(columns))) for columns in (counters.columns, *payloads))
        present = [f"({name} IS NOT NULL)" for name in blocks]
        depth = " + ".join(f"{test}::INT" for test in present)
        cases = []
        for shape in twin.rows(f"SELECT DISTINCT {', '.join(present)} FROM numbered"):
            own = ", ".join(name for name, is_there in zip(blocks, shape, strict=True) if is_there)
            fits = " AND ".join(f"{test} = {is_there}" for test, is_there in zip(present, shape, strict=True))
            cases.append(f"({fits} AND {depth} = max({depth}) OVER (PARTITION BY {own}))" if own else "false")
        tests = [cases, *([f"{name} IS NOT NULL" for name in group] for group in groups if group)]
        return _numbered(twin, blocks, " AND ".join(f"({' OR '.join(either) or 'false'})" for either in tests))


def _viewed(connection: Connection, source: Source) -> list[str]:
    names = [f"c{place}" for place in range(len(source.columns))]
    add_view(connection, "numbered", source, names, row_number="n")
    return names


def _numbered(connection: Connection, names: list[str], counts: str) -> Keys:
    keys = ", ".join(names)
    found = connection.table(f"""
        WITH judged AS (SELECT n, {keys}, {counts} AS counts FROM numbered),
        grouped AS (
            SELECT n, CASE WHEN counts THEN min(n) OVER (PARTITION BY counts, {keys}) END AS earliest FROM judged
        )
        SELECT CASE WHEN earliest IS NOT NULL THEN dense_rank() OVER (ORDER BY earliest) END, (earliest = n) IS TRUE
        FROM grouped ORDER BY n
    """)
    return Keys(*found.columns)
