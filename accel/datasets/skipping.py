"""Passing over rows while reading: by the `range` argument, which uses the parts' bounds, or from a callback."""

from dataclasses import dataclass
from datetime import date, datetime, time
from typing import TYPE_CHECKING, Any, Self

from accel.base.errors import DatasetUsageError
from accel.datasets.manifest import Column, Run
from accel.identity.values import decode

if TYPE_CHECKING:
    import pyarrow as pa


class SkipDataset(Exception):
    """Raise it in a `pre_callback` to pass over the dataset."""

    __module__ = "accel.dataset"


class SkipSlice(Exception):
    """Raise it in a `pre_callback` to pass over the slice."""

    __module__ = "accel.dataset"


@dataclass(frozen=True)
class Range:
    """From `start` up to but without `stop`. None and NaN lie in no range."""

    column: str
    start: Any
    stop: Any

    @classmethod
    def parse(cls, given: Any) -> Self | None:
        """None if it restricts nothing."""
        if not given:
            return None
        try:
            ((column, (start, stop)),) = given.items()
        except (AttributeError, TypeError, ValueError):
            raise DatasetUsageError(f"range takes one column, as {{'name': (start, stop)}}, not {given!r}.") from None
        return None if start is None and stop is None else cls(column, start, stop)

    def touches(self, column: Column) -> bool:
        return any(self.touches_run(run) and self.touches_run(column.exact(run)) for run in column.runs)

    def touches_run(self, run: Run) -> bool:
        if run.low is None:
            return run.nulls < run.rows
        low, high, start, stop = map(_comparable, (decode(run.low), decode(run.high), self.start, self.stop))
        try:
            return bool((start is None or high >= start) and (stop is None or low < stop))
        except TypeError:
            raise self._mismatch() from None

    def rows_of(self, table: "pa.Table") -> "pa.Table":
        """The rows whose last column is in the range, without that column."""
        import pyarrow as pa
        import pyarrow.compute as pc

        last = table.num_columns - 1
        ends = (pc.greater_equal, self.start), (pc.less, self.stop)
        try:
            tests = [compare(table.column(last), end) for compare, end in ends if end is not None]
        except (pa.ArrowException, OverflowError):
            raise self._mismatch() from None
        return table.remove_column(last).filter(pc.and_(*tests) if len(tests) == 2 else tests[0])

    def _mismatch(self) -> DatasetUsageError:
        return DatasetUsageError(
            f"Column {self.column!r} cannot be compared with the range ({self.start!r}, {self.stop!r}). "
            "Give values of the column's type."
        )


def _comparable(value: Any) -> Any:
    return datetime.combine(value, time()) if type(value) is date else value
