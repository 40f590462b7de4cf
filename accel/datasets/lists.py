"""Lists of datasets, and the dataset that was not given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

from accel.base.errors import NoSuchDatasetError
from accel.base.names import find_column
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column
from accel.datasets.misreading import TAKES_LIST, TAKES_STREAM, refuse_callers
from accel.datasets.ranges import Range
from accel.jobs.job import NoJob

if TYPE_CHECKING:
    import pyarrow as pa


class DatasetList(list[Dataset]):
    """Datasets that are read one after another."""

    def __getitem__(self, item: Any) -> Any:
        chosen = super().__getitem__(item)
        return type(self)(chosen) if isinstance(item, slice) else chosen

    def __len__(self) -> int:
        refuse_callers(TAKES_LIST, depth=1, remedy="chain.to_arrow()")
        return super().__len__()

    @property
    def __arrow_c_stream__(self) -> Callable[..., object]:
        refuse_callers(TAKES_STREAM, depth=3, remedy="chain.to_arrow()")
        return self.arrow_stream

    def arrow_stream(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        return pa.RecordBatchReader.from_batches(*self._stream(None, None, None)).__arrow_c_stream__(requested_schema)

    def iterate(self, sliceno: int | str | None, columns: Any = None, **options: Any) -> Iterator[Any]:
        return Dataset.iterate_list(sliceno, columns, self, **options)

    def batches(
        self, sliceno: int | None = None, columns: Any = None, *, range: Any = None, dictionaries: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """All have one schema: types are widened, and a column that a member lacks is null there."""
        return self._stream(sliceno, columns, range, dictionaries)[1]

    def to_arrow(self, columns: Any = None, *, range: Any = None) -> pa.Table:
        import pyarrow as pa

        schema, batches = self._stream(None, columns, range)
        return pa.Table.from_batches(batches, schema)

    def _stream(
        self, sliceno: Any, columns: Any, within: Any, dictionaries: bool = False
    ) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        from accel.datasets.streaming import stream

        names = [columns] if isinstance(columns, str) else list(columns or ()) or None
        return stream(
            list(self),
            None if sliceno == "roundrobin" else sliceno,
            names,
            Range.parse(within),
            dictionaries=dictionaries,
        )

    def lines(self, sliceno: int | None = None) -> int:
        return sum(link.manifest.rows if sliceno is None else link.lines[sliceno] for link in self)

    def min(self, column: str) -> Any:
        return min((own.min for own in self._columns(column) if own.min is not None), default=None)

    def max(self, column: str) -> Any:
        return max((own.max for own in self._columns(column) if own.max is not None), default=None)

    def column_counts(self) -> Counter[str]:
        """For each column, how many members have it."""
        return Counter(name for link in self for name in link.columns)

    def column_count(self, column: str, types: Any = None, none_support: bool | None = None) -> int:
        return len(self.with_column(column, types, none_support))

    def with_column(self, column: str, types: Any = None, none_support: bool | None = None) -> Self:
        """The members that have the column, with one of those types and that none_support if they are given."""
        wanted = [types] if isinstance(types, str) else types

        def has_it(link: Dataset) -> bool:
            own = _column_of(link, column)
            return own is not None and (not wanted or own.type in wanted) and none_support in (None, own.none_support)

        return self.filter(has_it)

    def none_support(self, column: str) -> bool:
        return any(own.none_support for own in self._columns(column))

    def filter(self, predicate: Callable[[Dataset], Any]) -> Self:
        return type(self)(filter(predicate, self))

    def range(self, column: str, start: Any = None, stop: Any = None) -> Self:
        """The members whose bounds allow a value from `start` up to `stop`."""
        within = Range(column, start, stop)
        return self.with_column(column).filter(lambda link: within.touches(link.column(column)))

    def _columns(self, name: str) -> list[Column]:
        return [own for link in self if (own := _column_of(link, name))]


class DatasetChain(DatasetList):
    """What `Dataset.chain` gives."""


class NoDataset(str):
    """An input that was not given: empty, false, and with an empty chain. Reading its rows is an error."""

    job = NoJob()
    lines = (0,)
    previous = parent = hashlabel = filename = caption = None

    @property
    def columns(self) -> dict[str, Column]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ("",)

    def chain(self, *arguments: Any, **keywords: Any) -> DatasetChain:
        return DatasetChain()

    def iterate(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NoSuchDatasetError("This input was not given. Pass it in the build script, or test for it with `if`.")

    iterate_chain = batches = to_arrow = link_to_here = merge = iterate


def _column_of(link: Dataset, name: str) -> Column | None:
    found = find_column(name, link.manifest.by_name)
    return None if found is None else link.manifest.by_name[found]
