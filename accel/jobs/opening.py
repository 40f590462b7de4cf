"""Opening a dataset from a notebook or any script."""

import os
from typing import Any

from accel.base.errors import UserError
from accel.base.project import find_project
from accel.datasets.dataset import Dataset
from accel.identity.values import Reference
from accel.store.store import Store


class OpenDataset:
    """A Dataset in all but being a str, which Polars would take for a sequence of letters."""

    def __init__(self, dataset: Dataset) -> None:
        self.__dataset__ = dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__dataset__, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self.__dataset__)} - {*dir(str)})

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.__dataset__.chain().arrow_stream(requested_schema)

    def __reference__(self) -> Reference:
        return self.__dataset__.__reference__()

    def __eq__(self, other: object) -> bool:
        return bool(self.__dataset__ == getattr(other, "__dataset__", other))

    def __hash__(self) -> int:
        return hash(self.__dataset__)

    def __str__(self) -> str:
        return str(self.__dataset__)

    def __repr__(self) -> str:
        return f"open_dataset({str(self)!r})"


def open_dataset(spec: str, project: str | os.PathLike[str] | None = None) -> OpenDataset:
    """The dataset that `ax ds SPEC` shows. `project` is a folder in the project; the default is the current one."""
    from accel.jobs.specs import resolve_dataset

    if Dataset.host is not None:
        raise UserError(
            f"A method cannot open {spec!r} by itself: its job would be reused after that has changed. "
            "Declare an input in `datasets`, and pass it from the build script."
        )
    store = Store.current() if project is None else Store(find_project(os.path.abspath(project)))
    return OpenDataset(resolve_dataset(store, str(spec)))
