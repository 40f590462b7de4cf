"""A dataset's rows, columns and chain. It stands for its whole chain, unless the request says `alone`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from flask import Blueprint, render_template, request
from werkzeug.wrappers import Response

from accel.base.errors import AccelError, DatasetUsageError
from accel.base.names import match_column
from accel.board.context import KeptDataset, Memory, current_store, identity_of
from accel.board.files import attachment
from accel.board.paging import Pager, asked_page, paged
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import DEFAULT
from accel.datasets.rows import StoredRows
from accel.jobs.job import Job
from accel.output.csv import CsvExport, CsvStyle
from accel.query.browsing import Page, View, cell_texts, page_of, sampled
from accel.query.histogram import histogram as count_values

pages = Blueprint("datasets", __name__)

_REJECTED = "bad"
_BARS = 16
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 10, 50, 10_000


@dataclass(frozen=True)
class Grid:
    """A page of rows, for the macro `grid`. With an `error`, the page is empty and the form keeps what was typed."""

    types: dict[str, str]
    view: View
    page: Page
    pager: Pager
    error: str = ""


def asked_grid(source: StoredRows) -> Grid:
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


@dataclass(frozen=True)
class Chain:
    links: list[Dataset]

    @cached_property
    def source(self) -> StoredRows:
        """Raises DatasetUsageError if the links disagree about a column's type."""
        return StoredRows.of(self.links)

    @cached_property
    def rows(self) -> int:
        return sum(link.manifest.rows for link in self.links)


_chains: Memory[Chain] = Memory(16)
_histograms: Memory[dict[str, Any]] = Memory(2000)


def chain_of(dataset: Dataset) -> Chain:
    key = identity_of(dataset.store.record(dataset.job_id)), dataset.name
    return _chains.get(key, lambda: Chain(KeptDataset(dataset).chain()))


def _asked(job: str) -> tuple[Dataset, Chain]:
    dataset = Job(job, store=current_store()).dataset(request.args.get("name", DEFAULT))
    return dataset, Chain([dataset]) if "alone" in request.args else chain_of(dataset)


def _render(template: str, dataset: Dataset, chain: Chain, **values: Any) -> str:
    record = dataset.store.record(dataset.job_id)
    has_rejects = _REJECTED in record.datasets and dataset.name != _REJECTED
    rejected = dataset.job.dataset(_REJECTED) if has_rejects else None
    rejects = rejected and (Chain([rejected]) if "alone" in request.args else chain_of(rejected))
    return render_template(template, dataset=dataset, record=record, chain=chain, rejects=rejects, **values)


@pages.get("/job/<job>/rows")
def show(job: str) -> str:
    dataset, chain = _asked(job)
    try:
        source = chain.source
    except DatasetUsageError as error:
        return _render("dataset.html", dataset, chain, problem=str(error))
    return _render("dataset_rows.html", dataset, chain, grid=asked_grid(source))


@pages.get("/job/<job>/columns")
def columns(job: str) -> str:
    dataset, chain = _asked(job)
    shown, pager = paged(chain.source.columns)
    return _render("dataset_columns.html", dataset, chain, columns=shown, pager=pager)


@pages.get("/job/<job>/chain")
def links(job: str) -> str:
    dataset, chain = _asked(job)
    shown, pager = paged(chain_of(dataset).links[::-1])
    return _render("dataset_chain.html", dataset, chain, links=shown, pager=pager)


@pages.get("/job/<job>/histogram")
def histogram(job: str) -> str:
    dataset, chain = _asked(job)
    name = match_column(request.args["column"], chain.source.types, dataset.full_id)

    def count() -> dict[str, Any]:
        source = sampled(chain.source.select([name]))
        found = count_values(source, most=_BARS)
        labels = cell_texts(found.values.column(0), source.types[name])
        rows = sum(stop - start for start, stop in source.row_spans)
        return {"bars": list(zip(labels, found.counts, strict=True)), "rows": rows, "is_sample": rows < source.count}

    return render_template("histogram.html", **_histograms.get((dataset.digest, len(chain.links), name), count))


@pages.get("/job/<job>/rows.csv")
def download(job: str) -> Response:
    dataset, chain = _asked(job)
    chunks = CsvExport(chain.links, CsvStyle()).chunks()
    return attachment(map(bytes, chunks), f"{dataset.replace('/', '-')}.csv", "text/csv")
