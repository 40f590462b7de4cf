"""What a comparison of two datasets finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Row = Mapping[str, Any]


@dataclass(frozen=True)
class SchemaChange:
    """A type of None means that the column is absent on that side."""

    column: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Rows:
    count: int = 0
    samples: Sequence[Row] = ()


@dataclass(frozen=True)
class ChangedRow:
    """`before` and `after` hold only the columns that changed."""

    key: Row
    before: Row
    after: Row


@dataclass(frozen=True)
class Changes:
    count: int = 0
    by_column: Mapping[str, int] = field(default_factory=dict)
    samples: Sequence[ChangedRow] = ()


@dataclass(frozen=True)
class KeyFault:
    """Rows of one side, 'before' or 'after', whose key is 'null' or 'repeated'. They never count as changed."""

    side: str
    problem: str
    rows: Rows


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Rows are compared on the columns that both sides have. Their order does not count."""

    rows_before: int
    rows_after: int
    schema: Sequence[SchemaChange] = ()
    reordered_columns: bool = False
    # Rows that lie in the same parts on both sides, and so were not compared.
    shared_rows: int = 0
    added: Rows = Rows()
    removed: Rows = Rows()
    changed: Changes = Changes()
    key_faults: Sequence[KeyFault] = ()

    @property
    def differs(self) -> bool:
        rows = self.added.count or self.removed.count or self.changed.count
        return bool(self.schema or self.reordered_columns or rows)
