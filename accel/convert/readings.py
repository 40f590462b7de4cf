"""A reading is one way to understand a column's text, such as day-first dates or numbers with a decimal comma."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from accel.convert.cells import Text


@dataclass(frozen=True, slots=True)
class Traits:
    """What a reading noticed in the cells that fit it. `whole` and `scale` are the most digits around the point.

    A mark says that some cell is of a kind, such as 'exponent' or 'zoned', so a column has the marks of all its pieces.
    """

    marks: frozenset[str] = frozenset()
    whole: int = 0
    scale: int = 0

    def __or__(self, other: "Traits") -> "Traits":
        return Traits(self.marks | other.marks, max(self.whole, other.whole), max(self.scale, other.scale))


@dataclass(frozen=True, slots=True)
class Parsed:
    """`values` are in a form of the reading's own, and null where a cell does not fit."""

    values: pa.Array
    traits: Traits = Traits()
    # The same values in a column type, if checking them took that conversion anyway.
    ready: pa.Array | None = None
    # Which times are still to be moved to UTC.
    local: pa.Array | None = None


@dataclass(frozen=True, slots=True)
class Unfit:
    """Why no type holds a column whose cells, one by one, all fit. Without a `remedy`, another type is one."""

    reason: str
    remedy: str = ""


class Reading(ABC):
    # What one value is called in messages.
    noun = "value"
    # What sets it apart from readings that fit the same text: the decimal mark, or the order of a date's fields.
    convention = ""

    @abstractmethod
    def read(self, text: Text) -> Parsed:
        """`text` has at least one cell."""

    def may_fit(self, text: Text) -> bool:
        """A quick look at the shapes of a sample. False only if none of it fits."""
        return True

    def pattern(self, traits: Traits) -> str:
        """As a user would ask for it. Empty for the plain form."""
        return ""

    def units(self, traits: Traits, earlier: str) -> list[str]:
        """The signs, such as $, that reading drops and that must not differ. `earlier` is the chain's, if any."""
        return []

    def column_type(self, traits: Traits, wanted: str, earlier: str) -> str | Unfit:
        """`wanted` is the type that was asked for, and `earlier` the column's type so far in the chain, if any."""
        return wanted

    def typed(self, parsed: Parsed, kind: str) -> pa.Array:
        """Null where a value does not fit the type."""
        return parsed.values
