"""The Job handle: a finished job's parameters, files and datasets."""

from __future__ import annotations

import fnmatch
import json
import os
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from accel.base.errors import NoSuchDatasetError, UserError
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import DEFAULT
from accel.dotdict import DotDict
from accel.identity.values import Reference
from accel.store.record import OUTPUT_PREFIX
from accel.store.store import Store, split_id

if TYPE_CHECKING:
    from accel.datasets.lists import DatasetList
    from accel.jobs.job_list import JobList

NO_DEFAULT: Any = object()
RESULT = "result.pickle"


def open_to_read(path: str, mode: str, encoding: str | None, errors: str | None) -> IO[Any]:
    """For an input file, or a finished job's."""
    if set(mode) - set("rbt"):
        raise UserError(f"{path} can only be read. A method writes in its own job's folder.")
    return open(path, mode, encoding=None if "b" in mode else encoding or "utf-8", errors=errors)


class Job(str):
    """A job, equal to its id."""

    store: Store
    _alias: str | None

    def __new__(cls, job: str, method: str | None = None, *, store: Store | None = None) -> Self:
        """`method` is the name that the job goes by in a JobList."""
        split_id(job)
        handle = super().__new__(cls, job)
        handle.store = store or getattr(job, "store", None) or Store.current()
        handle._alias = method or getattr(job, "_alias", None)
        return handle

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __reference__(self) -> Reference:
        return Reference("job", str(self))

    def __iter__(self) -> NoReturn:
        # Polars would otherwise make a table of the id's letters.
        raise TypeError(f"{self} is a job's id. For its rows use .dataset().to_arrow(), and for its result .load().")

    @property
    def workdir(self) -> str:
        return split_id(self)[0]

    @property
    def number(self) -> int:
        return split_id(self)[1]

    @property
    def path(self) -> str:
        self._look("content")
        return self.store.job_path(self)

    @property
    def method(self) -> str:
        if self._alias:
            return self._alias
        self._look("method")
        return self.store.setup(self).method

    @cached_property
    def params(self) -> DotDict:
        from accel.jobs.params import params_of

        return params_of(self)

    @property
    def post(self) -> DotDict:
        self._look("identity")
        record = self.store.record(self)
        subjobs = {Job(job, store=self.store): made for job, made in record.subjobs.items()}
        return DotDict(subjobs=subjobs, files=list(record.registered), exectime=DotDict(record.exectime))

    def filename(self, filename: str | os.PathLike[str], sliceno: int | None = None) -> str:
        path = os.path.join(self.path, filename)
        return path if sliceno is None else f"{path}.{sliceno}"

    def open(
        self,
        filename: str,
        mode: str = "r",
        sliceno: int | None = None,
        encoding: str | None = None,
        errors: str | None = None,
    ) -> IO[Any]:
        path = self.filename(filename, sliceno)
        self.store.require_intact(self, path)
        return open_to_read(path, mode, encoding, errors)

    def load(
        self, filename: str = RESULT, sliceno: int | None = None, encoding: str = "bytes", default: Any = NO_DEFAULT
    ) -> Any:
        """Unpickle a file. With no name, that is what `synthesis` returned."""
        import pickle

        return self._read(filename, sliceno, default, lambda file: pickle.load(file, encoding=encoding))

    def json_load(self, filename: str = "result.json", sliceno: int | None = None, default: Any = NO_DEFAULT) -> Any:
        return self._read(filename, sliceno, default, lambda file: json.load(file, object_pairs_hook=DotDict))

    def _read(self, filename: str, sliceno: int | None, default: Any, parse: Any) -> Any:
        path = self.filename(filename, sliceno)
        if default is not NO_DEFAULT and not os.path.exists(path):
            return default
        with self.open(path, "rb") as file:
            return parse(file)

    def files(self, pattern: str = "*") -> set[str]:
        self._look("content")
        return set(fnmatch.filter(self.store.record(self).registered, pattern))

    def withfile(self, filename: str, sliced: bool = False, extra: Any = None) -> JobWithFile:
        return JobWithFile(self, filename, sliced, extra)

    def dataset(self, name: str = DEFAULT) -> Dataset:
        self._look("content")
        dataset = Dataset(self, name)
        dataset.manifest  # noqa: B018 - fail here, not at first use, if there is none
        return dataset

    @property
    def datasets(self) -> DatasetList:
        from accel.datasets.lists import DatasetList

        self._look("content")
        return DatasetList(Dataset(self, name) for name in self.store.record(self).datasets)

    def output(self, what: str | int | None = None) -> Any:
        """What the job printed: all of it, one stage's, one slice's, or with 'parts' a dict of each."""
        self._look("identity")
        parts: dict[str | int, str] = {}
        for label in ("prepare", *range(self.store.setup(self).project_slices), "synthesis"):
            path = self.filename(f"{OUTPUT_PREFIX}{label}")
            if os.path.exists(path):
                with open(path, encoding="utf-8", errors="backslashreplace") as file:
                    parts[label] = file.read()
        if what == "parts":
            return parts
        if what not in (None, "prepare", "analysis", "synthesis") and not isinstance(what, int):
            raise UserError(f"There is no output {what!r}. Ask for a stage, a slice number or 'parts'.")
        stages = {label: "analysis" if isinstance(label, int) else label for label in parts}
        return "".join(text for label, text in parts.items() if what in (None, label, stages[label]))

    def chain(self, length: int = -1, reverse: bool = False, stop_job: Any = None) -> JobList:
        """Follow `jobs.previous`, oldest first, back to but without `stop_job`."""
        from accel.jobs.job_list import JobList

        if isinstance(stop_job, dict):
            ((owner, name),) = stop_job.items()
            stop_job = Job(owner, store=self.store).params.jobs[name] if owner else None
        links = JobList()
        link = self
        while link and len(links) != length and not link._stands_for(stop_job):
            link._look("identity")
            links.append(link)
            link = link.params.jobs.get("previous")
        return links if reverse else links[::-1]

    def _stands_for(self, other: Any) -> bool:
        """A job that ran again with the same output has two ids."""
        store = self.store
        if self == other or not (other and store.has_job(self) and store.has_job(other)):
            return bool(self == other)
        store.observer.looked(other, "content")
        same_method = store.record(self).method == store.record(other).method
        return same_method and store.chain_content(self) == store.chain_content(other)

    def link_result(
        self,
        filename: str = RESULT,
        linkname: str | None = None,
        header: str | None = None,
        description: str | None = None,
    ) -> None:
        from accel.jobs.result_links import link_result

        link_result(self, filename, linkname, header, description)

    def link_to_here(self, filename: str = RESULT) -> None:
        """Make one of this job's files appear in the running job."""
        if not self.store.running:
            raise UserError("link_to_here works only inside a method. In a build script, use link_result.")
        source = self.filename(filename)
        os.stat(source)
        here = self.store.job_path(next(iter(self.store.running)))
        target = os.path.join(here, os.path.basename(filename))
        try:
            os.link(source, target)
        except OSError:
            import shutil

            shutil.copyfile(source, target)

    def _look(self, facet: str) -> None:
        self.store.observer.looked(self, facet)


class _JobWithFile(NamedTuple):
    job: Job
    name: str
    sliced: bool
    extra: Any


class JobWithFile(_JobWithFile):
    """One file of a job, to pass as an option."""

    def __new__(cls, job: str, name: str, sliced: bool = False, extra: Any = None) -> Self:
        return super().__new__(cls, Job(job), os.fspath(name), bool(sliced), extra)

    def __reference__(self) -> Reference:
        return Reference("jobfile", str(self.job), [self.name, self.sliced, self.extra])

    def filename(self, sliceno: int | None = None) -> str:
        return self.job.filename(self.name, self._checked(sliceno))

    def load(self, sliceno: int | None = None, encoding: str = "bytes", default: Any = NO_DEFAULT) -> Any:
        return self.job.load(self.name, self._checked(sliceno), encoding, default)

    def json_load(self, sliceno: int | None = None, default: Any = NO_DEFAULT) -> Any:
        return self.job.json_load(self.name, self._checked(sliceno), default)

    def open(
        self, mode: str = "r", sliceno: int | None = None, encoding: str | None = None, errors: str | None = None
    ) -> IO[Any]:
        return self.job.open(self.name, mode, self._checked(sliceno), encoding, errors)

    def _checked(self, sliceno: int | None) -> int | None:
        if self.sliced != (sliceno is not None):
            remedy = "give a sliceno" if self.sliced else "give no sliceno"
            raise UserError(f"{self.job}/{self.name} is {'' if self.sliced else 'not '}sliced: {remedy}.")
        return sliceno


class NoJob(str):
    """An input that was not given: empty, false, and with nothing to load."""

    method = ""
    params = None
    datasets = ()

    def dataset(self, name: str = DEFAULT) -> NoReturn:
        raise NoSuchDatasetError("This input was not given, so it has no datasets. Test for it with `if`.")

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ("",)

    def load(self, *arguments: Any, default: Any = None, **keywords: Any) -> Any:
        return default

    json_load = load

    def files(self, pattern: str = "*") -> set[str]:
        return set()

    def chain(self, *arguments: Any, **keywords: Any) -> JobList:
        from accel.jobs.job_list import JobList

        return JobList()
