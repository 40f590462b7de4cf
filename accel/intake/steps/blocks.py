"""Noticing that a rule about one block of a nested file has dropped an unrelated one, on whose rows it saw null."""

from collections.abc import Iterable, Mapping
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import InputError
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Manifest
from accel.sql.spelling import mentioned


def emptied_columns(source: Dataset, kept: Manifest, rules: Iterable[str]) -> dict[str, str]:
    """Each column that lost all its rows so, with the column that the rule reads.

    A rule that names a counter has said what becomes of other blocks.
    """
    before = source.manifest.by_name
    counters = [name for name, column in before.items() if name.startswith("i_") and 0 < column.nulls < column.rows]
    if not (gone := [name for name in counters if kept.by_name[name].nulls == kept.rows]):
        return {}

    @cache
    def rows_of(name: str) -> pa.ChunkedArray:
        counter = f"i_{name[2:]}" if name.startswith("v_") and f"i_{name[2:]}" in before else name
        return source.to_arrow([counter])[counter].is_valid()

    def count(*names: str) -> int:
        """The rows that are in the blocks of both, or of the one."""
        return pc.sum(pc.and_(rows_of(names[0]), rows_of(names[-1]))).as_py() or 0

    each = (mentioned(rule, before) for rule in rules)
    read = [name for names in each if not any(it.startswith("i_") for it in names) for name in names if count(name)]
    return {
        f"v_{counter[2:]}": name
        for counter in gone
        if not any(count(name, counter) == count(name) for name in read)
        for name in read
        if not count(name, counter)
    }


def refuse_emptied(emptied: Mapping[str, str], mapped: Iterable[str]) -> None:
    if lost := sorted(emptied.keys() & set(mapped)):
        read = emptied[lost[0]]
        counter = f"i_{read[2:]}" if read.startswith("v_") else "i_NAME"
        raise InputError(
            f"A filter or control on {read} drops every row of {lost[0]}, which is mapped but lies in another block, "
            f"where {read} is null. To judge only its own block, write the rule as '{{{counter}}} IS NULL OR ...'."
        )
