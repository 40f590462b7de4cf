"""Refusing to add rows to `previous` that it has been given already.

A source that holds processed rows once more and one that is simply separate both fail to continue the chain that was
processed, so only the way that they were made tells them apart. That is read from the jobs' records without counting
as a look at them: it can refuse a job, but never changes what one makes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from accel.base.errors import DatasetUsageError
from accel.datasets.manifest import split_dataset_id
from accel.identity.hashing import Digest
from accel.identity.installation import is_standard
from accel.identity.values import decode, references, replace_ids

if TYPE_CHECKING:
    from accel.datasets.dataset import Dataset


class _Versioning(NamedTuple):
    """A method that makes a table's next version. `earlier` is its input with the version before."""

    earlier: str
    deed: str


_EDIT, _IMPORT = _Versioning("table", "an edit"), _Versioning("table", "an import")
_VERSIONING = {
    "archive": _Versioning("into", "archive"),
    "loads.edit": _EDIT,
    "loads.add": _IMPORT,
    # As jobs of format 1 are called.
    "load_edit": _EDIT,
    "load_add": _IMPORT,
}
# Without `previous`, these take the whole chain of their source.
_WHOLE_CHAIN = {"control", "dataset_concat", "dataset_hashpart", "dataset_sort", "dataset_type", "map", "normalize"}
_MOST_STEPS = 12
_START_AGAIN = "Build without previous, here and in the steps that follow."
_ONLY_NEW = "chain(stop_ds={datasets.previous: 'source'})"


def check_first_link(first: Dataset, done: Dataset, previous: Any) -> None:
    """`first` is the oldest link that is about to be added to `previous`, which was built from `done`."""
    if not first.previous and (cause := _repetition(first, done.last_link, _MOST_STEPS)):
        raise _refusal(f"The source does not continue {done.full_id}, which {previous} was built from: {cause}.")


def check_files(links: Sequence[Dataset], done: Dataset, previous: Any) -> None:
    """Refuse a file that was processed, and now comes again in a chain that does not continue `done`."""
    if not links or links[0].previous:
        return
    processed = {link.manifest.link_digest for link in done.chain() if link.manifest.rows and link.filename}
    for link in links:
        if link.manifest.link_digest in processed:
            raise DatasetUsageError(
                f"{link.full_id} ({link.filename}) is already part of {previous}, but the chain around "
                "it has changed since.",
                remedy="Build without previous, or from the first link that changed.",
            )


def check_result(link: Dataset, *, of_whole_chains: bool = False) -> Dataset:
    """Returns `link`, which the running job has just made by code that could do anything with its inputs.

    That these hold processed rows is then no proof: a chain may have a summary of each version. So the rows decide.
    """
    before = link.previous
    if not (before and before.job_id != link.job_id and link.manifest.rows and before.manifest.rows):
        return link
    new, old = _Step.of(link), _Step.of(before)
    # A row for each version is a summary, even if it stays the same.
    if not (new and old) or link.manifest.rows == before.manifest.rows == 1:
        return link
    changed, remedy = new.changed_since(old), _START_AGAIN
    row_for_row = any(_has_rows(now, link.manifest.rows) for now, _ in changed)
    if cause := _inherited(new, old, None, _MOST_STEPS):
        repeats = row_for_row or _shares_rows(link, before)
    else:
        cause = _inherited(new, old, f"{new.method} has taken a whole chain again", _MOST_STEPS)
        # A table gives all its rows to a method that does not ask for the new ones.
        outgrows = new.has_table and link.manifest.rows > sum(now.chain(stop_ds=it).lines() for now, it in changed)
        repeats = bool(cause) and (of_whole_chains or row_for_row or outgrows) and _shares_rows(link, before)
        remedy = remedy if of_whole_chains else f"Read only the new links, with {_ONLY_NEW}. Or build without previous."
    if repeats:
        raise _refusal(f"The input has rows that {before} was built from: {cause}.", remedy)
    return link


def _refusal(problem: str, remedy: str = _START_AGAIN) -> DatasetUsageError:
    return DatasetUsageError(f"{problem} Its rows would come twice.", remedy=remedy)


def _repetition(first: Dataset, done: Dataset, steps: int) -> str | None:
    """Why the chain that starts with `first` has rows of the chain `done` again. None if nothing shows that it does."""
    new, old = _Step.of(first), _Step.of(done)
    if not (new and old) or first.digest == done.digest:
        return None
    versioning = _VERSIONING.get(_our_method(first))
    if versioning or _our_method(done) in _VERSIONING:
        if _ingredients(first).isdisjoint(_ingredients(done)):
            return None
        if versioning and _input(first, versioning.earlier):
            return f"{versioning.deed} has rewritten the table as a whole, in {first.job_id}"
        return f"the table has been reverted, or a load reversed, to {first.job_id}"
    if_grown = f"{first.job_id} ({new.method}) took its whole source again" if new.takes_all else None
    return _inherited(new, old, if_grown, steps - 1) if steps else None


def _inherited(new: _Step, old: _Step, if_grown: str | None, steps: int) -> str | None:
    """Why the inputs of `new` have rows of those of `old`. `if_grown` is the answer for a chain with more links."""
    cause = None
    for now, before in new.changed_since(old):
        start = now.chain(stop_ds=before)[0]
        # If any input is separate, as each day's file is beside a table of names, so is the result.
        if not (cause := if_grown if start.previous else _repetition(start, before, steps)):
            return None
    return cause


def _has_rows(chain: Dataset, rows: int) -> bool:
    """Whether the chain has just so many. A single row could as well be a summary."""
    link: Dataset | None = chain
    left = rows
    while link and left >= 0:
        left, link = left - link.manifest.rows, link.previous
    return rows > 1 and left == 0


def _shares_rows(link: Dataset, before: Dataset) -> bool:
    """Whether half of the shorter one's rows are in the other. Two summaries may well agree in a row or a few."""
    from accel.datasets.overlapping import shared_rows
    from accel.datasets.rows import StoredRows

    try:
        both = StoredRows.of([before, link])
    except DatasetUsageError:  # Types that conflict.
        return False
    assert link.host, "Only a running job makes links."
    return 2 * shared_rows(both, link.host.scratch_folder) >= min(link.manifest.rows, before.manifest.rows)


@dataclass(frozen=True)
class _Step:
    """How a link was made, apart from `previous`. `recipe` is its name and its job's arguments without their ids."""

    method: str
    recipe: Any
    inputs: list[Dataset | None]
    takes_all: bool
    has_table: bool

    @classmethod
    def of(cls, link: Dataset) -> _Step | None:
        if not (link.job_id in link.store.running or link.store.has_job(link.job_id)):
            return None
        setup = link.store.setup(link.job_id)
        arguments = {
            group: {name: value for name, value in values.items() if name != "previous"}
            for group, values in setup.arguments.items()
        }
        recipe = [replace_ids(value, lambda _: "") for values in arguments.values() for value in values.values()]
        is_whole = arguments["options"].get("length", -1) == -1 and not _input(link, "previous")
        return cls(
            setup.method,
            [split_dataset_id(link.full_id)[1], recipe],
            [_stored(link, reference.id) for reference in references(arguments)],
            _our_method(link) in _WHOLE_CHAIN and is_whole,
            any(reference.kind == "dataset" and reference.detail for reference in references(arguments)),
        )

    def changed_since(self, old: _Step) -> list[tuple[Dataset, Dataset]]:
        """Each input that differs, now and before. None of them, unless the two steps are otherwise the same."""
        if (self.method, self.recipe) != (old.method, old.recipe):
            return []
        pairs = zip(self.inputs, old.inputs, strict=True)
        return [(now, before) for now, before in pairs if now and before and now.digest != before.digest]


def _ingredients(version: Dataset) -> set[Digest]:
    """The links of this version of a table and of all before it, and the files that were loaded into them."""
    return {link.manifest.link_digest for link in _history(version) if link.manifest.rows}


def _history(version: Dataset | None) -> Iterator[Dataset]:
    while version:
        yield version
        versioning = _VERSIONING.get(_our_method(version))
        if versioning is _IMPORT and (rows := _input(version, "rows")) and (staged := _input(rows, "staged")):
            yield staged
        version = version.previous or (_input(version, versioning.earlier) if versioning else None)


def _our_method(link: Dataset) -> str:
    """The method that made the link, if it is Accel's. Nothing follows from what a project calls its own."""
    setup = link.store.setup(link.job_id)
    return setup.method if is_standard(setup.module) else ""


def _input(link: Dataset, name: str) -> Dataset | None:
    given = decode(link.store.setup(link.job_id).arguments["datasets"].get(name))
    return _stored(link, given.id) if given and not isinstance(given, list) else None


def _stored(user: Dataset, dataset: str) -> Dataset | None:
    """A job stands for its default dataset."""
    job, name = split_dataset_id(dataset)
    is_there = user.store.has_job(job) and name in user.store.record(job).datasets
    return type(user)(dataset, store=user.store) if is_there else None
