"""Putting the links of a chain end to end, without reading their rows."""

import re
from collections.abc import Mapping, Sequence

from accel.base.errors import DatasetUsageError
from accel.base.names import find_column, match_column
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, Run, null_run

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

# A column of a whole chain, and each link's share of its runs.
_Joined = tuple[Column, list[Sequence[Run]]]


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
    return [column for column, _ in _joined(links, names)]


def aligned(links: Sequence[Dataset], names: Sequence[str] | None = None) -> list[list[Column]]:
    """For each link, its share of what `concatenated` gives."""
    joined = _joined(links, names)
    return [
        [Column(column.name, column.type, shares[index], column.none_support) for column, shares in joined]
        for index in range(len(links))
    ]


def _joined(links: Sequence[Dataset], names: Sequence[str] | None) -> list[_Joined]:
    known: dict[str, dict[int, Column]] = {}
    for index, link in enumerate(links):
        for name, column in link.manifest.by_name.items():
            if name not in known:
                # Files of one series often differ in the case of a name.
                free = [other for other in known if other not in link.manifest.by_name and index not in known[other]]
                name = find_column(name, free) or name
            known.setdefault(name, {})[index] = column
    if names is not None and links:
        owner = links[0].full_id if len(links) == 1 else f"The chain from {links[0]} to {links[-1]}"
        known = {found: known[found] for found in (match_column(name, known, owner) for name in names)}
    return [_joined_column(links, name, present) for name, present in known.items()]


def _joined_column(links: Sequence[Dataset], name: str, present: Mapping[int, Column]) -> _Joined:
    # A link that holds only nulls says nothing about the type.
    filled = {index: column for index, column in present.items() if _has_values(column)}
    kind = next(iter(filled.values()), present[max(present)]).type
    for index, column in filled.items():
        if column.type == kind:
            continue
        if not (wider := common_type(kind, column.type)):
            raise DatasetUsageError(
                f"Column {name!r} is {column.type} in {_origin(links[index])}, but {kind} before that in the chain. "
                "Give it one type throughout."
            )
        kind = wider
    shares: list[Sequence[Run]] = []
    for index, link in enumerate(links):
        if own := filled.get(index):
            if kind == "float64" and own.type == "int64" and max(-own.min, own.max) > LARGEST_EXACT_FLOAT:
                raise DatasetUsageError(
                    f"Column {name!r} has integers in {_origin(link)} that would lose digits as {kind}, "
                    "which it is elsewhere in the chain. Give it one type throughout."
                )
            shares.append(own.runs if own.type == kind else [_widened(run, kind) for run in own.runs])
        else:
            shares.append([null_run(run.rows) for run in link.manifest.columns[0].runs] if link.manifest.rows else [])
    runs = [run for share in shares for run in share]
    nulls = any(column.none_support for column in present.values()) or any(run.nulls for run in runs)
    return Column(name, kind, runs, nulls), shares


def _has_values(column: Column) -> bool:
    for run in column.runs:  # noqa: SIM110 - any() takes three times as long, for each column of each link
        if run.nulls < run.rows:
            return True
    return False


def _widened(run: Run, kind: str) -> Run:
    """Dates and datetimes do not compare, so the bounds must follow the type."""
    if kind != "datetime" or run.low is None or "date" not in run.low:
        return run
    low, high = ({"datetime": [f"{bound['date']}T00:00:00", None]} for bound in (run.low, run.high))
    return run._replace(low=low, high=high)


def _origin(link: Dataset) -> str:
    return f"{link.full_id} ({link.filename})" if link.filename else link.full_id
