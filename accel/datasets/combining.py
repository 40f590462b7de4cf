"""Putting the links of a chain end to end, without reading their rows."""

import re
from collections.abc import Sequence

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, Run, null_run
from accel.error import DatasetUsageError

_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")
_INTEGER_DIGITS = {"int32": 10, "int64": 19}
_WIDER = {
    frozenset({"ascii", "unicode"}): "unicode",
    frozenset({"int32", "int64"}): "int64",
    frozenset({"int32", "float32"}): "float64",
    frozenset({"int32", "float64"}): "float64",
    frozenset({"int64", "float32"}): "float64",
    frozenset({"int64", "float64"}): "float64",
    frozenset({"float32", "float64"}): "float64",
    frozenset({"date", "datetime"}): "datetime",
}
LARGEST_EXACT_FLOAT = 2**53


def common_type(first: str, second: str) -> str | None:
    """The type that holds the values of both, if there is one. Large integers may still not fit a float."""
    if first == second:
        return first
    if wider := _WIDER.get(frozenset({first, second})):
        return wider
    if (one := _digits(first)) and (other := _digits(second)):
        whole, scale = max(one[0], other[0]), max(one[1], other[1])
        return f"decimal({whole + scale},{scale})" if whole + scale <= 38 else None
    return None


def _digits(name: str) -> tuple[int, int] | None:
    """Before and after the point."""
    if found := _DECIMAL.fullmatch(name):
        return int(found[1]) - int(found[2]), int(found[2])
    return (_INTEGER_DIGITS[name], 0) if name in _INTEGER_DIGITS else None


def concatenated(links: Sequence[Dataset], names: Sequence[str] | None = None) -> list[Column]:
    """Columns that hold all the links' rows. A column that a link lacks is null there, and types are widened.

    Without `names`, every column, in order of first appearance.
    """
    if names is None:
        names = list(dict.fromkeys(name for link in links for name in link.manifest.by_name))
    return [_concatenated_column(links, name) for name in names]


def _concatenated_column(links: Sequence[Dataset], name: str) -> Column:
    present = [(link, column) for link in links if (column := link.manifest.by_name.get(name))]
    # A link that holds only nulls says nothing about the type.
    filled = [(link, column) for link, column in present if column.nulls < column.rows]
    kind = (filled or present[-1:])[0][1].type
    for link, column in filled:
        if not (wider := common_type(kind, column.type)):
            raise DatasetUsageError(
                f"Column {name!r} is {column.type} in {_origin(link)}, but {kind} before that in the chain. "
                "Give it one type throughout."
            )
        kind = wider
    runs: list[Run] = []
    for link in links:
        own = link.manifest.by_name.get(name)
        if own and own.nulls < own.rows:
            if kind == "float64" and own.type == "int64" and max(-own.min, own.max) > LARGEST_EXACT_FLOAT:
                raise DatasetUsageError(
                    f"Column {name!r} has integers in {_origin(link)} that would lose digits as {kind}, "
                    "which it is elsewhere in the chain. Give it one type throughout."
                )
            runs.extend(own.runs if own.type == kind else (_widened(run, kind) for run in own.runs))
        elif link.manifest.rows:
            runs.extend(null_run(run.rows) for run in link.manifest.columns[0].runs)
    none_support = any(column.none_support for _, column in present) or any(run.nulls for run in runs)
    return Column(name, kind, runs, none_support)


def _widened(run: Run, kind: str) -> Run:
    """Dates and datetimes do not compare, so the bounds must follow the type."""
    if kind != "datetime" or run.low is None:
        return run
    low, high = ({"datetime": [f"{bound['date']}T00:00:00", None]} for bound in (run.low, run.high))
    return run._replace(low=low, high=high)


def _origin(link: Dataset) -> str:
    return f"{link.full_id} ({link.filename})" if link.filename else link.full_id
