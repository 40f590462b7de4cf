"""A list of texts, filtered and sorted by its columns as the request asks. A page can have several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flask import request

from accel.board.paging import Pager, paged

Row = Mapping[str, Any]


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
