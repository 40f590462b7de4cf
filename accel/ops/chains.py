"""What the standard methods share: the rule for which links of a chain are new, and counting their rows."""

from typing import Any, cast

from accel.base.errors import DatasetUsageError
from accel.datasets.dataset import Dataset, WholeChain
from accel.datasets.manifest import split_dataset_id
from accel.datasets.repeating import check_files, check_first_link
from accel.datasets.rows import StoredRows
from accel.runtime.running_job import RunningJob


def given_source(source: Any) -> Dataset:
    if not source:
        raise DatasetUsageError("No source was given. Pass source=JOB.")
    return cast(Dataset, source)


def new_links(source: Any, previous: Any, length: int = -1) -> list[Dataset]:
    """The links of `source` that the job behind `previous` has not processed: with no `previous`, all of them."""
    source = given_source(source)
    done = _processed(source, previous)
    links: list[Dataset] = source.chain(length=length, stop_ds=done)
    if links:
        refuse_repeats(links[0], previous)
    if done and len(links) != length:
        check_files(links, done, previous)
    return links


def new_rows(source: Any, previous: Any, length: int = -1, *, or_empty_source: bool = False) -> StoredRows:
    """The rows of `new_links`. If there are none, the source's columns, so that the result still has columns.

    With `or_empty_source`, a source that has no rows stands for itself then, and so passes on its filename.
    """
    if links := new_links(source, previous, length):
        return StoredRows.of(links)
    rows = StoredRows.of_link(source.last_link)
    return rows if or_empty_source and not rows.count else rows.emptied()


def taken_alone(source: Any, previous: Any) -> Dataset:
    """For the methods that take a dataset without its chain: that one or, of a table, the rows that are new."""
    source = given_source(source)
    if previous and isinstance(source, WholeChain):
        return source.only(new_links(source, previous))
    return cast(Dataset, source)


def depend_on_lines(rows: StoredRows) -> None:
    """For a job that records the rows' lines. Those are not content, so it would outlive a change in them."""
    for link in rows.links:
        rows.store.observer.looked(split_dataset_id(link.origin.dataset)[0], "details")


def refuse_repeats(first: Dataset, previous: Any) -> None:
    """`first` is the oldest link that is about to be added to `previous`."""
    for done in () if first.last_link.previous else _sources(previous):
        check_first_link(first.last_link, done, previous)


def _sources(previous: Any) -> list[Dataset]:
    """What `previous`, a dataset or a job, was built from."""
    if not previous:
        return []
    given = (previous.job if isinstance(previous, Dataset) else previous).params.datasets.get("source")
    return [done for done in (given if isinstance(given, list) else [given]) if done and isinstance(done, Dataset)]


def _processed(source: Dataset, previous: Any) -> Dataset | None:
    """The source of `previous`. Of several, the newest that `source` continues."""
    done = _sources(previous)
    if len(done) > 1:
        digests = {dataset.digest for dataset in done}
        return next((link for link in source.chain(reverse=True) if link.digest in digests), None)
    return done[0] if done else None


class RowCounter:
    """The bar is full when `total` rows have been counted."""

    def __init__(self, job: RunningJob, total: int) -> None:
        self.job = job
        self._done = 0
        self._total = total

    def count(self, rows: int) -> None:
        self._done += rows
        self.job.progress(min(self._done, self._total), self._total)
