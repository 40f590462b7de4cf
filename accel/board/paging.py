"""Which stretch of a long list a request asks for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from flask import request

Item = TypeVar("Item")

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
