"""The Dataset handle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from accel.base.errors import DatasetUsageError, UserError
from accel.base.names import match_column
from accel.datasets.manifest import DEFAULT, Column, Manifest, load_manifest, split_dataset_id
from accel.datasets.misreading import TAKES_STREAM, refuse_callers
from accel.identity.hashing import Digest
from accel.identity.values import Reference
from accel.store.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

    from accel.datasets.linking import Host
    from accel.datasets.lists import DatasetChain, DatasetList
    from accel.datasets.reading import Block
    from accel.jobs.job import Job

_UNCHANGED: Any = object()


class SkipDataset(Exception):
    """Raise it in a `pre_callback` to pass over the dataset."""


class SkipSlice(Exception):
    """Raise it in a `pre_callback` to pass over the slice."""


class Dataset(str):
    """A dataset, equal to its id: 'dev-2/bad', or just 'dev-2' for the one named default."""

    # The running job, in its own process.
    host: ClassVar[Host | None] = None

    store: Store
    job_id: str
    _name: str

    def __new__(cls, job: Any, name: str | None = None, *, store: Store | None = None) -> Self:
        """Takes a job and a name, 'job/name', (job, name), or {job: input} for what that job was given."""
        if isinstance(job, Mapping):
            job = _given_dataset(job, store)
        elif isinstance(job, tuple | list):
            job, name = job
        job = getattr(job, "__dataset__", job)
        if not job or not isinstance(job, str):
            raise DatasetUsageError(f"{job!r} is not a dataset. Give a job, a dataset or an id such as 'dev-2'.")
        job_id, own_name = split_dataset_id(job)
        name = own_name if name is None else name
        dataset = super().__new__(cls, job_id if name == DEFAULT else f"{job_id}/{name}")
        dataset.store = store or getattr(job, "store", None) or Store.current()
        dataset.job_id, dataset._name = job_id, name
        if name != own_name or not (isinstance(job, Dataset) or (store and type(job) is str)):
            # An input stands for one dataset's content, not for that of the others in its job.
            dataset.store.observer.looked(job_id, "content")
        return dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.full_id,)

    def __reference__(self) -> Reference:
        return Reference("dataset", self.full_id)

    def __iter__(self) -> NoReturn:
        # Polars would otherwise make a table of the id's letters.
        raise TypeError(f"{self.full_id} is a dataset's id. For its rows use .iterate(), .batches() or .to_arrow().")

    @property
    def __arrow_c_stream__(self) -> Callable[..., object]:
        """The whole chain."""
        refuse_callers(TAKES_STREAM, depth=3, remedy="dataset.to_arrow(chain=True)")
        return lambda requested_schema=None: self.chain().arrow_stream(requested_schema)

    @cached_property
    def manifest(self) -> Manifest:
        return load_manifest(self.store, self.job_id, self._name)

    @property
    def name(self) -> str:
        # Equal datasets can have different names, and those of dataset_fanout are data.
        self.store.observer.looked(self.job_id, "name")
        return self._name

    @property
    def full_id(self) -> str:
        return f"{self.job_id}/{self._name}"

    quoted = full_id

    @property
    def job(self) -> Job:
        from accel.jobs.job import Job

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
        return self._used(self.manifest.previous) if self.manifest.previous else None

    @property
    def parent(self) -> Dataset | tuple[Dataset, ...] | None:
        # Equal datasets can have different parents.
        self.store.observer.looked(self.job_id, "identity")
        parents = tuple(map(self._used, self.manifest.parents))
        return parents if len(parents) > 1 else parents[0] if parents else None

    def _used(self, dataset: str) -> Dataset:
        return Dataset(self.store.present_id(self.job_id, dataset), store=self.store)

    @property
    def lines(self) -> list[int]:
        """The number of rows in each slice."""
        if self.needs_rehash:
            return list(self._rehashed_lines)
        slices, rows, written = self.store.slices, self.manifest.rows, self.manifest.slice_rows
        if written is not None and len(written) == slices:
            return list(written)
        return [stop - start for start, stop in pairwise(rows * index // slices for index in range(slices + 1))]

    @property
    def needs_rehash(self) -> bool:
        """Whether it was hash partitioned for another slice count than the project has now."""
        return self.hashlabel is not None and len(self.manifest.slice_rows or ()) != self.store.slices

    @cached_property
    def _rehashed_lines(self) -> list[int]:
        from accel.datasets.slicing import rehashed_lines

        return rehashed_lines(self, self.column(self.hashlabel or ""))

    def column(self, name: str) -> Column:
        """The column that a user means by `name`."""
        return self.manifest.by_name[match_column(name, self.manifest.by_name, self.full_id)]

    def min(self, column: str) -> Any:
        return self.column(column).min

    def max(self, column: str) -> Any:
        return self.column(column).max

    def chain(self, length: int = -1, reverse: bool = False, stop_ds: Any = None) -> DatasetChain:
        """Oldest first: the newest `length` links, back to but without the one whose content is `stop_ds`'s."""
        from accel.datasets.lists import DatasetChain

        done = _given_dataset(stop_ds, self.store) if isinstance(stop_ds, Mapping) else stop_ds
        stop = Dataset(done, store=self.store).digest if done else None
        links: list[Dataset] = []
        link: Dataset | None = self
        while link is not None and len(links) != length and link.digest != stop:
            links.append(link)
            link = link.previous
        if done and links and link is None and isinstance(stop_ds, Mapping):
            from accel.datasets.repeating import check_files, check_first_link

            # This form asks for what a job has not processed, and the chain has turned out not to continue that.
            (previous,) = stop_ds
            check_first_link(links[-1], done, previous)
            check_files(links[::-1] if len(links) != length else [], done, previous)
        return DatasetChain(links if reverse else links[::-1])

    def chain_within_job(self, length: int = -1, reverse: bool = False, stop_ds: Any = None) -> DatasetChain:
        self.store.observer.looked(self.job_id, "identity")
        inside, link = 0, self.previous
        while link is not None and link.job_id == self.job_id:
            inside, link = inside + 1, link.previous
        return self.chain(length if 0 <= length <= inside else inside + 1, reverse, stop_ds)

    def iterate(self, sliceno: int | str | None, columns: Any = None, **options: Any) -> Iterator[Any]:
        """This link's rows: bare values if `columns` is one name, else tuples. `sliceno` None is every slice."""
        return self.iterate_list(sliceno, columns, [self], **options)

    def iterate_chain(
        self,
        sliceno: int | str | None,
        columns: Any = None,
        length: int = -1,
        *,
        reverse: bool = False,
        stop_ds: Any = None,
        **options: Any,
    ) -> Iterator[Any]:
        from accel.datasets.iterating import iterate

        return iterate(self.chain(length, reverse, stop_ds), sliceno, columns, options, newest=self)

    @staticmethod
    def iterate_list(sliceno: int | str | None, columns: Any, datasets: Any, **options: Any) -> Iterator[Any]:
        from accel.datasets.iterating import iterate

        given = [datasets] if isinstance(datasets, str) else datasets
        links = [link if isinstance(link, Dataset) else Dataset(link) for link in given]
        return iterate(links, sliceno, columns, options)

    def batches(
        self, sliceno: int | None = None, columns: Any = None, chain: bool = False, **options: Any
    ) -> Iterator[pa.RecordBatch]:
        """The rows of this link, or of its whole chain, as Arrow batches of bounded size and one schema."""
        return self._links(chain).batches(sliceno, columns, **options)

    def to_arrow(self, columns: Any = None, chain: bool = False, *, range: Any = None) -> pa.Table:
        return self._links(chain).to_arrow(columns, range=range)

    def _links(self, chain: bool) -> DatasetList:
        from accel.datasets.lists import DatasetList

        return self.chain() if chain else DatasetList([self])

    def blocks(self, columns: Iterable[str] | None = None, sliceno: int | None = None) -> list[Block]:
        """This link's rows in order, as pieces of bounded size that can be read side by side.

        With no `sliceno` that is the stored order, which lines up with the manifest's columns for any slice count.
        """
        from accel.datasets.reading import blocks
        from accel.datasets.slicing import slice_blocks

        chosen = self.manifest.columns if columns is None else [self.column(name) for name in columns]
        if sliceno is None:
            return blocks(self.store, chosen, 0, self.manifest.rows)
        return slice_blocks(self, chosen, sliceno)

    def link_to_here(
        self,
        name: str = DEFAULT,
        column_filter: Iterable[str] | None = None,
        rename: Mapping[str, str | None] | None = None,
        override_previous: Any = _UNCHANGED,
        filename: str | None = None,
    ) -> Dataset:
        """Publish this dataset in the running job, without copying its rows."""
        from accel.datasets.linking import linked
        from accel.datasets.repeating import check_result

        manifest = replace(linked(self, column_filter, rename or {}), filename=filename or self.filename)
        previous = self.previous if override_previous is _UNCHANGED else override_previous
        return check_result(_host("link_to_here").add_dataset(manifest, name, previous=previous))

    def merge(self, other: Any, name: str = DEFAULT, previous: Any = None, allow_unrelated: bool = False) -> Dataset:
        """Publish the columns of both in the running job. Where they share a name, `other` wins."""
        from accel.datasets.linking import merged
        from accel.datasets.repeating import check_result

        host = _host("merge")
        manifest = merged(self, Dataset(other, store=self.store), host, allow_unrelated=allow_unrelated)
        return check_result(host.add_dataset(manifest, name, previous=previous))


def _host(purpose: str) -> Host:
    if Dataset.host is None:
        raise UserError(f"{purpose} works only inside a running method.")
    return Dataset.host


def _given_dataset(spec: Mapping[Any, str], store: Store | None) -> Any:
    from accel.jobs.job import Job

    if len(spec) != 1:
        raise DatasetUsageError(f"{spec!r} must have one entry: a job, and the name of one of its inputs.")
    ((source, input_name),) = spec.items()
    if not source:
        return None
    job = Job(str(source).partition("/")[0], store=store or getattr(source, "store", None))
    return getattr(job.params.datasets, input_name)
