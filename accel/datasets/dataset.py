"""The Dataset handle."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from accel.datasets.manifest import DEFAULT, Column, Manifest, load_manifest, split_dataset_id
from accel.error import DatasetUsageError
from accel.identity.hashing import Digest
from accel.identity.values import Reference
from accel.names import match_column
from accel.store.store import Store

if TYPE_CHECKING:
    from accel.datasets.job import Job
    from accel.datasets.reading import Block


class Dataset(str):
    """A dataset, equal to its id: 'dev-2/bad', or just 'dev-2' for the one named default."""

    store: Store
    name: str
    job_id: str

    def __new__(cls, job: Any, name: str | None = None, *, store: Store | None = None) -> Self:
        """Takes a job and a name, 'job/name', (job, name), or {job: input} for what that job was given."""
        if isinstance(job, Mapping):
            job = _given_dataset(job, store)
        elif isinstance(job, tuple | list):
            job, name = job
        if not job or not isinstance(job, str):
            raise DatasetUsageError(f"{job!r} is not a dataset. Give a job, a dataset or an id such as 'dev-2'.")
        job_id, own_name = split_dataset_id(job)
        name = own_name if name is None else name
        dataset = super().__new__(cls, job_id if name == DEFAULT else f"{job_id}/{name}")
        dataset.store = store or getattr(job, "store", None) or Store.current()
        dataset.job_id, dataset.name = job_id, name
        return dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.full_id,)

    def __reference__(self) -> Reference:
        return Reference("dataset", self.full_id)

    @cached_property
    def manifest(self) -> Manifest:
        return load_manifest(self.store, self.job_id, self.name)

    @property
    def full_id(self) -> str:
        return f"{self.job_id}/{self.name}"

    quoted = full_id

    @property
    def job(self) -> Job:
        from accel.datasets.job import Job

        return Job(self.job_id, store=self.store)

    @property
    def digest(self) -> Digest:
        """Equal for datasets with equal rows and equal chains, whatever their ids."""
        return self.manifest.digest

    @property
    def columns(self) -> dict[str, Column]:
        return dict(self.manifest.by_name)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.manifest.columns), self.manifest.rows

    @property
    def hashlabel(self) -> str | None:
        return self.manifest.hashlabel

    @property
    def filename(self) -> str | None:
        return self.manifest.filename

    @property
    def caption(self) -> str | None:
        return self.manifest.caption

    @property
    def previous(self) -> Dataset | None:
        return Dataset(self.manifest.previous, store=self.store) if self.manifest.previous else None

    @property
    def parent(self) -> Dataset | tuple[Dataset, ...] | None:
        # Equal datasets can have different parents.
        self.store.observer.looked(self.job_id, "identity")
        parents = tuple(Dataset(parent, store=self.store) for parent in self.manifest.parents)
        return parents if len(parents) > 1 else parents[0] if parents else None

    @property
    def lines(self) -> list[int]:
        """The number of rows in each slice."""
        slices, rows, written = self.store.slices, self.manifest.rows, self.manifest.slice_rows
        if written is not None and len(written) == slices:
            return list(written)
        return [stop - start for start, stop in pairwise(rows * index // slices for index in range(slices + 1))]

    def column(self, name: str) -> Column:
        """The column that a user means by `name`."""
        return self.manifest.by_name[match_column(name, self.manifest.by_name, self.full_id)]

    def min(self, column: str) -> Any:
        return self.column(column).min

    def max(self, column: str) -> Any:
        return self.column(column).max

    def chain(self, length: int = -1, reverse: bool = False, stop_ds: Any = None) -> list[Dataset]:
        """Oldest first: the newest `length` links, back to but without the one whose content is `stop_ds`'s."""
        stop = _stop_digest(stop_ds, self.store)
        links: list[Dataset] = []
        link: Dataset | None = self
        while link is not None and len(links) != length and link.digest != stop:
            links.append(link)
            link = link.previous
        return links if reverse else links[::-1]

    def blocks(self, columns: Iterable[str] | None = None, sliceno: int | None = None) -> list[Block]:
        """This link's rows in order, as pieces of bounded size that can be read side by side."""
        from accel.datasets.reading import blocks

        chosen = self.manifest.columns if columns is None else [self.column(name) for name in columns]
        if sliceno is None:
            return blocks(self.store, chosen, 0, self.manifest.rows)
        lines = self.lines
        if not 0 <= sliceno < len(lines):
            raise DatasetUsageError(f"There is no slice {sliceno}: they run from 0 to {len(lines) - 1}.")
        start = sum(lines[:sliceno])
        return blocks(self.store, chosen, start, start + lines[sliceno])


def _given_dataset(spec: Mapping[Any, str], store: Store | None) -> Any:
    from accel.datasets.job import Job

    if len(spec) != 1:
        raise DatasetUsageError(f"{spec!r} must have one entry: a job, and the name of one of its inputs.")
    ((source, input_name),) = spec.items()
    if not source:
        return None
    job = Job(source.partition("/")[0], store=store or getattr(source, "store", None))
    return getattr(job.params.datasets, input_name)


def _stop_digest(stop_ds: Any, store: Store) -> Digest | None:
    if isinstance(stop_ds, Mapping):
        stop_ds = _given_dataset(stop_ds, store)
    return Dataset(stop_ds, store=store).digest if stop_ds else None
