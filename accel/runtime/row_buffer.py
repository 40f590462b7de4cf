"""Collecting written rows at the least cost for each, to be converted a batch at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from accel.datasets.accepting import ColumnRule, Refused

_FIRST_ROWS = 16


class RowBuffer:
    """`write` stays the same function for a writer's whole life, because methods keep it in a local."""

    def __init__(
        self, rules: Sequence[ColumnRule], full: Callable[[], None], refuse: Callable[[str | None, int, str], NoReturn]
    ) -> None:
        """`refuse` takes a column's name, a row's position in the buffer, and the reason."""
        self._rules, self._refuse = rules, refuse
        # Row after row, flat: a tuple for each would keep the garbage collector busy.
        self._values: list[Any] = []
        self._limit = _FIRST_ROWS * len(rules)
        values, width = self._values, len(rules)
        encoded = [position for position, rule in enumerate(rules) if rule.is_encoded]

        # A fixed signature makes the call a third cheaper. Python then reports a wrong number of values itself.
        def write_one(value: Any, /) -> None:
            values.append(value)
            if len(values) >= self._limit:
                full()

        def write(*row: Any) -> None:
            if len(row) != width:
                self._wrong_arity(len(row))
            values.extend(self._captured(list(row), encoded) if encoded else row)
            if len(values) >= self._limit:
                full()

        write_one.__qualname__ = "write"
        self.write: Callable[..., None] = write_one if width == 1 and not encoded else write

    def __len__(self) -> int:
        return len(self._values) // len(self._rules)

    def take(self) -> list[list[Any]]:
        """The values of each column. They leave the buffer."""
        # Another thread may add rows meanwhile.
        width, end = len(self._rules), len(self._values)
        columns = [self._values[position:end:width] for position in range(width)]
        del self._values[:end]
        return columns

    def hold(self, rows: int) -> None:
        """Call `full` at this many rows from now on."""
        self._limit = rows * len(self._rules)

    def _captured(self, row: list[Any], positions: Sequence[int]) -> list[Any]:
        for position in positions:
            try:
                row[position] = self._rules[position].capture(row[position])
            except Refused as refusal:
                self._refuse(self._rules[position].name, len(self), refusal.args[0])
        return row

    def _wrong_arity(self, given: int) -> NoReturn:
        names = [rule.name for rule in self._rules]
        reason = f"{given} value{'s' * (given != 1)} came for the columns {', '.join(map(repr, names))}."
        self._refuse(names[given] if given < len(names) else None, len(self), reason)
