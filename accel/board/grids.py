"""The paged grid of rows, for any page that shows a dataset. The macro `grid` draws it."""

from dataclasses import dataclass, replace

from flask import request

from accel.base.errors import AccelError
from accel.board.paging import Pager, asked_page
from accel.query.browsing import Page, View, page_of
from accel.sql.views import Source

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 10, 50, 10_000


@dataclass(frozen=True)
class Grid:
    """With an `error`, the page is empty and the form keeps what was typed."""

    types: dict[str, str]
    view: View
    page: Page
    pager: Pager
    error: str = ""


def asked_grid(source: Source) -> Grid:
    """Follows the request's parameters search, where, sort, descending and page."""
    size = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // max(len(source.columns), 1)))
    asked, pager = request.args, asked_page(size=size)
    view = View(
        search=asked.get("search", ""),
        where=asked.get("where", "").strip(),
        sort=asked.get("sort"),
        descending="descending" in asked and "sort" in asked,
    )
    try:
        page = page_of(source, view, pager.start, size)
    except AccelError as error:
        return Grid(source.types, view, Page([], [], 0), pager, str(error))
    return Grid(source.types, view, page, replace(pager, total=page.total))
