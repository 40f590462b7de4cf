"""A job's arguments and parameters as the objects that users' code sees."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from accel.datasets.dataset import Dataset
from accel.datasets.lists import DatasetList, NoDataset
from accel.dotdict import DotDict
from accel.identity.keys import GROUPS, Arguments
from accel.identity.values import Reference, decode, replace_ids
from accel.jobs.job import Job, JobWithFile, NoJob
from accel.jobs.job_list import JobList
from accel.store.record import Record
from accel.store.store import Store

# Fields of params that can be equal in two jobs. Looking at any other ties the looker to that very job.
_COMPARABLE = {*GROUPS, "method", "package", "hash", "caption", "slices", "seed", "versions"}


def revive_arguments(arguments: Arguments, store: Store) -> dict[str, DotDict]:
    """For each of options, datasets and jobs, its values by name."""

    def revive(reference: Reference) -> Any:
        if reference.kind == "dataset":
            return Dataset(reference.id, store=store)
        job = Job(reference.id, store=store)
        return job if reference.kind == "job" else JobWithFile(job, *reference.detail)

    def as_input(value: Any, list_type: type, unset: type) -> Any:
        return list_type(item or unset() for item in value) if isinstance(value, list) else value or unset()

    options, datasets, jobs = (
        {name: decode(value, revive) for name, value in arguments[group].items()} for group in GROUPS
    )
    return {
        "options": _dotted(options),
        "datasets": DotDict({name: as_input(value, DatasetList, NoDataset) for name, value in datasets.items()}),
        "jobs": DotDict({name: as_input(value, JobList, NoJob) for name, value in jobs.items()}),
    }


def _dotted(value: Any) -> Any:
    if isinstance(value, dict):
        kind = OrderedDict if isinstance(value, OrderedDict) else DotDict
        return kind({key: _dotted(item) for key, item in value.items()})
    return [_dotted(item) for item in value] if isinstance(value, list) else value


class _WatchedParams(DotDict):
    """Reports each field that is looked at, so that a job depends on those fields alone."""

    __slots__ = ("_report",)

    def __init__(self, fields: dict[str, Any], report: Callable[[str], None]) -> None:
        super().__init__(fields)
        object.__setattr__(self, "_report", report)

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        self._report(name if name in _COMPARABLE else "identity")
        return value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 - this is get

    def __iter__(self) -> Iterator[str]:
        # Overriding this makes dict(params) and {**params} go through __getitem__.
        return super().__iter__()

    def _whole(self) -> DotDict:
        return DotDict({name: self[name] for name in self})

    def items(self) -> Any:
        return self._whole().items()

    def values(self) -> Any:
        return self._whole().values()

    def __repr__(self) -> str:
        return repr(self._whole())

    def __reduce__(self) -> tuple[Any, ...]:
        return DotDict, (dict(self._whole()),)


def params_of(job: Job) -> DotDict:
    store = job.store
    setup = store.setup(job)
    arguments = {
        group: {name: replace_ids(value, lambda used: store.present_id(job, used.id)) for name, value in values.items()}
        for group, values in setup.arguments.items()
    }
    fields = {
        **revive_arguments(arguments, store),
        "jobid": job,
        "method": setup.method,
        "package": setup.module.rpartition(".")[0],
        "hash": setup.code,
        "caption": setup.caption,
        "slices": setup.project_slices,
        # From the key, so that a clean build draws the same numbers.
        "seed": int(setup.key[:15], 16),
        "versions": DotDict(python=sys.version, **setup.packages),
        "starttime": setup.started,
    }
    if isinstance(setup, Record):
        fields |= {"endtime": setup.ended, "exectime": DotDict(setup.exectime)}
    return _WatchedParams(fields, lambda facet: store.observer.looked(job, facet))
