"""Putting stored columns end to end and cutting them apart, without reading their rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

from accel.base.errors import DatasetUsageError
from accel.base.names import find_column, match_column, unified
from accel.datasets.manifest import Column, Manifest, Run, null_run
from accel.datasets.origins import Origin

if TYPE_CHECKING:
    from accel.datasets.dataset import Dataset

# Of equal length.
Columns = Sequence[Column]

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


class Link(NamedTuple):
    origin: Origin
    columns: Columns
    rows: int


def rows_in(columns: Columns) -> int:
    return columns[0].rows if columns else 0


def split(columns: Columns, sizes: Sequence[int]) -> list[Columns] | None:
    """Consecutive shares with so many rows each, or None if that would cut through a part."""
    edges = list(accumulate(sizes, initial=0))
    shares: list[list[Column]] = [[] for _ in sizes]
    for column in columns:
        runs_before = {row: count for count, row in enumerate(column.starts)}
        if not all(edge in runs_before for edge in edges):
            return None
        for share, (start, stop) in zip(shares, pairwise(edges), strict=True):
            runs = column.runs[runs_before[start] : runs_before[stop]]
            share.append(Column(column.name, column.type, runs, column.none_support, column.store))
    return list(shares)


def stacked(shares: Sequence[Columns], like: Columns) -> Columns:
    """The shares end to end. They have the columns of `like`, in its order."""
    return [
        replace(column, runs=[run for share in shares for run in share[index].runs])
        for index, column in enumerate(like)
    ]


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


def names_in(links: Sequence["Dataset"]) -> list[str]:
    """The names of the columns that `concatenated` gives."""
    return list(dict.fromkeys(name for names in unified(link.manifest.by_name for link in links) for name in names))


def concatenated(links: Sequence["Dataset"], names: Sequence[str] | None = None) -> list[Column]:
    """The columns of `StoredRows.of`, for callers that read no rows and so need not load Arrow."""
    own = [Link(Origin(link.filename, dataset=link), link.manifest.columns, link.manifest.rows) for link in links]
    return joined_columns(own, names)


def aligned(links: Sequence["Dataset"], names: Sequence[str] | None = None) -> list[list[Column]]:
    """For each link, its share of what `concatenated` gives."""
    shares = split(concatenated(links, names), [link.manifest.rows for link in links])
    assert shares is not None, "No part lies in two links."
    return list(map(list, shares))


def as_one(links: Sequence["Dataset"], last: "Dataset") -> Manifest:
    """The rows of `links` as one dataset. What is not about rows, such as the caption, is that of `last`."""
    own = replace(last.manifest, previous=None)
    if list(links) == [last]:
        return own
    columns = concatenated(links) if links else stacked([], own.columns)
    filled = [link.manifest for link in links if link.manifest.rows]
    hashlabel = common_hashlabel([link.hashlabel for link in filled or [own]], columns)
    own = replace(own, columns=columns, rows=rows_in(columns), hashlabel=hashlabel, slice_rows=None)
    sizes = [link.slice_rows or () for link in filled]
    is_alike = hashlabel and len(set(map(len, sizes))) == 1 and sizes[0]
    # Otherwise a partitioned chain is rehashed as it is read.
    if is_alike and (shares := split(columns, [rows for link in sizes for rows in link])):
        slices = [stacked(shares[sliceno :: len(sizes[0])], columns) for sliceno in range(len(sizes[0]))]
        own = replace(own, columns=stacked(slices, columns), slice_rows=list(map(rows_in, slices)))
    return replace(own, filename=None, lines=())


def common_hashlabel(labels: Sequence[str | None], columns: Columns) -> str | None:
    """The column that all the links are partitioned on, if there is one."""
    names = [column.name for column in columns]
    found = {label and (find_column(label, names) or label) for label in set(labels)}
    return found.pop() if len(found) == 1 else None


def joined_columns(links: Sequence[Link], names: Sequence[str] | None = None) -> list[Column]:
    """Columns that hold all the links' rows. A column that a link lacks is null there, and types are widened.

    Without `names`, every column, in order of first appearance.
    """
    known: dict[str, dict[int, Column]] = {}
    for index, spelled in enumerate(unified([column.name for column in link.columns] for link in links)):
        for name, column in zip(spelled, links[index].columns, strict=True):
            known.setdefault(name, {})[index] = column
    if names is not None and links:
        first, last = links[0].origin, links[-1].origin
        owner = first.owner if len(links) == 1 else f"The chain from {first.dataset} to {last.dataset}"
        known = {found: known[found] for found in (match_column(name, known, owner) for name in names)}
    return [_joined_column(links, name, present) for name, present in known.items()]


def _joined_column(links: Sequence[Link], name: str, present: Mapping[int, Column]) -> Column:
    # A link that holds only nulls says nothing about the type. After a filter, it can take reading to be sure of that.
    is_filled = has_values if len({column.type for column in present.values()}) > 1 else _may_have_values
    filled = {index: column for index, column in present.items() if is_filled(column)}
    if any(column.type not in ("unicode", "ascii") for column in filled.values()):
        # Nor does one of empty texts, which then are nulls.
        filled = {index: column for index, column in filled.items() if not is_blank(column)}
    kind = next(iter(filled.values()), present[max(present)]).type
    for index, column in filled.items():
        if column.type == kind:
            continue
        if not (wider := common_type(kind, column.type)):
            raise DatasetUsageError(
                f"Column {name!r} is {column.type} in {_origin(links[index])}, but {kind} before that. "
                "Give it one type throughout."
            )
        kind = wider
    runs: list[Run] = []
    for index, link in enumerate(links):
        if own := filled.get(index):
            if kind == "float64" and has_inexact_integers(own):
                raise DatasetUsageError(
                    f"Column {name!r} has integers in {_origin(link)} that would lose digits as {kind}, "
                    "which it is elsewhere. Give it one type throughout."
                )
            runs += own.runs if own.type == kind else [_widened(run, kind) for run in own.runs]
        elif link.rows:
            runs += [null_run(run.rows) for run in link.columns[0].runs]
    nulls = any(column.none_support for column in present.values()) or any(run.nulls for run in runs)
    return Column(name, kind, runs, nulls, present[max(present)].store)


def _may_have_values(column: Column) -> bool:
    for run in column.runs:  # noqa: SIM110 - any() takes three times as long, for each column of each link
        if run.nulls < run.rows:
            return True
    return False


def has_values(column: Column) -> bool:
    return not column.is_all_null


def is_blank(column: Column) -> bool:
    """Whether it has only nulls and empty texts. Importers give runs of those their bounds."""
    return all(run.nulls == run.rows or run.high == "" for run in column.runs)


def has_inexact_integers(column: Column) -> bool:
    """Whether it would lose digits as floats. It must have values."""
    return column.type == "int64" and max(-column.min, column.max) > LARGEST_EXACT_FLOAT


def _widened(run: Run, kind: str) -> Run:
    """Dates and datetimes do not compare, so the bounds must follow the type."""
    if kind != "datetime" or run.low is None or "date" not in run.low:
        return run
    low, high = ({"datetime": [f"{bound['date']}T00:00:00", None]} for bound in (run.low, run.high))
    return run._replace(low=low, high=high)


def _origin(link: Link) -> str:
    origin = link.origin
    return f"{origin.owner} ({origin.filename})" if origin.filename and origin.dataset else origin.name
