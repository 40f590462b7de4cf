"""The classes that modules extend. Commands import this, so it loads no Arrow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from accel.dotdict import DotDict

if TYPE_CHECKING:
    import pyarrow as pa

    from accel.datasets.dataset import Dataset
    from accel.readers.batches import Reader
    from accel.runtime.running_job import RunningJob

# The row in the batch, from 0; the column, or None for the whole row; and the message.
Problem = tuple[int, str | None, str]


@dataclass(frozen=True)
class Option:
    """`type` is str, int, float, bool, list or dict. The last two hold text.

    A blank field in a form leaves the default, unless the text `may_be_empty`.
    """

    name: str
    type: Any = str
    default: Any = None
    help: str = ""
    choices: Sequence[Any] = ()
    required: bool = False
    may_be_empty: bool = False


class Module:
    """`options` holds the values of this run, and `config` is that of the module's details."""

    kind: ClassVar[str]
    # What a module takes, besides the options that all of its kind have.
    parameters: ClassVar[Sequence[Option]] = ()

    job: RunningJob
    options: DotDict
    config: DotDict


class ImportModule(Module):
    """Adds a file's rows to a table. Without a `read` of its own, it reads CSV."""

    kind = "import"
    # Whether text in new columns gets the type that it seems to have. None: unless it has its own `read`.
    infer_types: ClassVar[bool | None] = None

    def open_reader(self, file: Path) -> Reader:
        """For the built-in modules. Accel's readers know each row's line, and set malformed lines aside."""
        from accel.readers.compression import Source
        from accel.readers.csv.dialect import CsvOptions
        from accel.readers.csv.reader import open_csv

        return open_csv(Source.of_file(str(file)), CsvOptions(allow_bad=True), self.job.setting("encodings"))

    def read(self, file: Path) -> Iterable[Any]:
        """Yield Arrow batches or tables, dicts of columns, or data frames."""
        from accel.base.errors import InputError

        for batch in self.open_reader(file).map(lambda batch: batch):
            for bad in batch.bad[:1].to_pylist():
                raise InputError(f"{file.name}, line {bad['lineno']}: {bad['reason']}")
            yield batch.table

    def validate(self, batch: pa.RecordBatch) -> Iterable[Problem]:
        """Yield the problems in rows as they were read, before they get the table's types."""
        return ()


class EditModule(Module):
    """Changes or deletes a table's rows: define `edit` or `delete`. Both see only the rows that `where` picks."""

    kind = "edit"
    # Whether batches may be handled on several threads at once.
    parallel: ClassVar[bool] = False

    def columns(self, types: Mapping[str, str]) -> Sequence[str]:
        """The columns that each batch must have. `types` are the table's."""
        return list(types)

    def edit(self, batch: pa.RecordBatch) -> Any:
        """A dict of columns or a batch, with a value for every row. Those that differ are the edit."""
        raise NotImplementedError

    def delete(self, batch: pa.RecordBatch) -> Any:
        """For every row, whether it goes."""
        raise NotImplementedError

    def validate(self, batch: pa.RecordBatch) -> Iterable[Problem]:
        """Yield the problems in the edited rows, or in those that would go."""
        return ()


class ExportModule(Module):
    """Writes a table to a file."""

    kind = "export"

    def write(self, table: Dataset, file: Path) -> None:
        """`table` has all the rows in one link. `file` lies in the job, and is delivered once this has returned."""
        raise NotImplementedError


def overrides(module: type[Module], base: type[Module], method: str) -> bool:
    return getattr(module, method) is not getattr(base, method)
