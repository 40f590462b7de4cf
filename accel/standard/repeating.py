"""Telling a source that holds processed rows once more from one that is simply separate.

Both fail to continue the chain that was processed, so only the way that they were made tells them apart. That is read
from the jobs' records without counting as a look at them: it can refuse a job, but never changes what one makes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import split_dataset_id
from accel.identity.hashing import Digest
from accel.identity.keys import references
from accel.identity.values import decode, replace_ids

# For each method that makes a table's next version: the input with the version before, and a name for the deed.
_VERSIONING = {"load_edit": ("table", "an edit"), "load_add": ("table", "an import"), "archive": ("into", "archive")}
# Without `previous`, these take the whole chain of their source.
_WHOLE_CHAIN = {"control", "dataset_concat", "dataset_hashpart", "dataset_sort", "dataset_type", "map", "normalize"}
_MOST_STEPS = 12


def repetition(first: Dataset, done: Dataset, steps: int = _MOST_STEPS) -> str | None:
    """Why the chain that starts with `first` has rows of the chain `done` again. None if nothing shows that it does."""
    new, old = _Step.of(first), _Step.of(done)
    if not (new and old) or first.digest == done.digest:
        return None
    if _VERSIONING.keys() & {new.method, old.method}:
        if _ingredients(first).isdisjoint(_ingredients(done)):
            return None
        if new.method in _VERSIONING and _input(first, _VERSIONING[new.method][0]):
            return f"{_VERSIONING[new.method][1]} has rewritten the table as a whole, in {first.job_id}"
        return f"the table has been reverted, or a load reversed, to {first.job_id}"
    if not steps or (new.method, new.recipe) != (old.method, old.recipe):
        return None
    # If any input is separate, as each day's file is beside a table of names, so is the result.
    cause = None
    for now, before in zip(new.inputs, old.inputs, strict=True):
        if now and before and now.digest != before.digest:
            start = now.chain(stop_ds=before)[0]
            if start.previous:
                cause = f"{first.job_id} ({new.method}) took its whole source again" if new.takes_all else None
            else:
                cause = repetition(start, before, steps - 1)
            if not cause:
                return None
    return cause


@dataclass(frozen=True)
class _Step:
    """How a link was made, apart from `previous`. `recipe` is its name and its job's arguments without their ids."""

    method: str
    recipe: Any
    inputs: list[Dataset | None]
    takes_all: bool

    @classmethod
    def of(cls, link: Dataset) -> "_Step | None":
        if not link.store.has_job(link.job_id):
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
            setup.method in _WHOLE_CHAIN and is_whole,
        )


def _ingredients(version: Dataset) -> set[Digest]:
    """The links of this version of a table and of all before it, and the files that were loaded into them."""
    return {link.manifest.link_digest for link in _history(version) if link.manifest.rows}


def _history(version: Dataset | None) -> Iterator[Dataset]:
    while version:
        yield version
        method = version.store.setup(version.job_id).method
        if method == "load_add" and (rows := _input(version, "rows")) and (staged := _input(rows, "staged")):
            yield staged
        version = version.previous or (_input(version, _VERSIONING[method][0]) if method in _VERSIONING else None)


def _input(link: Dataset, name: str) -> Dataset | None:
    given = decode(link.store.setup(link.job_id).arguments["datasets"].get(name))
    return _stored(link, given.id) if given and not isinstance(given, list) else None


def _stored(user: Dataset, dataset: str) -> Dataset | None:
    """A job stands for its default dataset."""
    job, name = split_dataset_id(dataset)
    is_there = user.store.has_job(job) and name in user.store.record(job).datasets
    return Dataset(dataset, store=user.store) if is_there else None
