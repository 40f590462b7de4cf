"""What a request asks for of a long list: a page of it, and for a list of texts a filter and an order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from flask import request

Item = TypeVar("Item")
Row = Mapping[str, Any]

_LAST_PAGE = 10**12


@dataclass(frozen=True)
class Pager:
    """For the macro `pager`. `number` counts from 1. A `total` of None means that more follow."""

    number: int
    size: int
    parameter: str
    total: int | None = None

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def last(self) -> int | None:
        return None if self.total is None else max(1, -(-self.total // self.size))


def asked_page(*, size: int = 50, parameter: str = "page") -> Pager:
    return Pager(min(max(request.args.get(parameter, 1, type=int), 1), _LAST_PAGE), size, parameter)


def paged(items: Iterable[Item], *, size: int = 50, parameter: str = "page") -> tuple[Sequence[Item], Pager]:
    """An iterator is read no further than it must be."""
    pager = asked_page(size=size, parameter=parameter)
    stop = pager.start + size
    seen = items if isinstance(items, Sequence) else list(islice(items, stop + 1))
    is_counted = seen is items or len(seen) <= stop
    return seen[pager.start : stop], replace(pager, total=len(seen) if is_counted else None)


@dataclass(frozen=True)
class Listing:
    """Its parameters are NAME-sort, NAME-descending, NAME-page, and NAME.COLUMN for a filter."""

    name: str
    columns: Mapping[str, str]
    rows: Sequence[tuple[str, Row]]
    total: int
    sort: str | None
    descending: bool
    pager: Pager


def asked_listing(name: str, columns: Mapping[str, str], rows: Mapping[str, Row], *, size: int = 100) -> Listing:
    wanted = {key: request.args.get(f"{name}.{key}", "").strip().casefold() for key in columns}
    kept = [pair for pair in rows.items() if all(text in pair[1][key].casefold() for key, text in wanted.items())]
    sort, descending = request.args.get(f"{name}-sort", ""), f"{name}-descending" in request.args
    if sort in columns:
        kept.sort(key=lambda pair: pair[1][sort].casefold(), reverse=descending)
    shown, pager = paged(kept, size=size, parameter=f"{name}-page")
    return Listing(name, columns, shown, len(rows), sort, descending, pager)
