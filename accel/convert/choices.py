"""How a column was typed, in the form that manifests record and later links are held to."""

import re
from functools import lru_cache
from typing import NamedTuple

from accel.convert.date_patterns import EPOCHS, field_order
from accel.convert.number_patterns import number_pattern
from accel.convert.targets import DATE_TYPES, is_number

_RECORDED = re.compile(r"([^: ]*)(?::(.*?))?(?: \(amounts in (.*)\))?", re.DOTALL)


class Choice(NamedTuple):
    """`unit` is the currency sign or other word that was dropped from numbers. All are empty if nothing is known."""

    kind: str = ""
    pattern: str = ""
    unit: str = ""

    def __str__(self) -> str:
        return self.kind + f":{self.pattern}" * bool(self.pattern) + f" (amounts in {self.unit})" * bool(self.unit)

    @property
    def convention(self) -> str:
        """The decimal mark, or the order of a date's fields."""
        kind, pattern = self.kind, self.pattern
        if kind in DATE_TYPES:
            return field_order(pattern) if pattern and pattern not in EPOCHS else ""
        if not (kind and is_number(kind)):
            return ""
        return number_pattern(pattern).point if pattern else "" if kind.startswith("int") else "."


@lru_cache(maxsize=1024)
def choice_from(recorded: str) -> Choice:
    """The reverse of `str`."""
    found = _RECORDED.fullmatch(recorded)
    return Choice(*found.groups("")) if found else Choice()
