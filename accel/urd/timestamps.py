"""The timestamps of urd's entries: whole numbers and dates, joined by '+'."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from numbers import Integral
from typing import Any, Self

from accel.base.errors import UrdError

_DATE = re.compile(r"(\d{4})-(\d\d)(?:-(\d\d)(?:[T ](\d\d)(?::(\d\d)(?::(\d\d)(\.\d{1,6})?)?)?)?)?", re.ASCII)
_YEAR = re.compile(r"[1-9]\d{3}", re.ASCII)
_LONGEST = 120

# In a key, numbers sort before dates, and a timestamp before all that extend it.
_NUMBER, _DATED, _SEPARATOR = b"\x02", b"\x03", b"\x01"
JUST_AFTER, AFTER_EXTENSIONS = b"\x00", b"\xff"


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[["Timestamp", Any], bool]:
    def method(self: "Timestamp", other: Any) -> Any:
        try:
            return compare(self.key, bound_key(other, among_dates=self.is_dated))
        except UrdError:
            return compare(str(self), other) if isinstance(other, str) else NotImplemented

    return method


class Timestamp(str):
    """Text in canonical form that compares in urd's order, also with plain text, numbers and dates."""

    key: bytes

    def __new__(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        parts = _parts(value)
        timestamp = super().__new__(cls, "+".join(parts))
        timestamp.key = _SEPARATOR.join(
            _NUMBER + bytes([len(part)]) + part.encode() if part.isdigit() else _DATED + part.encode() for part in parts
        )
        return timestamp

    @property
    def is_dated(self) -> bool:
        return self.key.startswith(_DATED)

    def __reduce__(self) -> tuple[Any, ...]:
        return Timestamp, (str(self),)

    __hash__ = str.__hash__
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


def bound_key(value: Any, *, among_dates: bool) -> bytes:
    """Where a value falls among timestamps. Set against dates, a plain '2024' is that year and not a number."""
    timestamp = Timestamp(value)
    if among_dates and timestamp is not value and _YEAR.fullmatch(timestamp):
        return _DATED + timestamp.encode()
    return timestamp.key


def _parts(value: Any) -> list[str]:
    if isinstance(value, tuple | list) and value:
        parts = [part for item in value for part in _parts(item)]
    elif isinstance(value, datetime):
        parts = [(value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value).isoformat()]
    elif isinstance(value, str | date | Integral):
        parts = str(value).split("+")
    else:
        raise _not_a_timestamp(value)
    if len("+".join(parts)) > _LONGEST:
        raise UrdError(f"A timestamp can be at most {_LONGEST} characters long.")
    return [_canonical(part, value) for part in parts]


def _canonical(part: str, whole: Any) -> str:
    if part.isascii() and part.isdigit():
        return part.lstrip("0") or "0"
    found = _DATE.fullmatch(part)
    if not found:
        raise _not_a_timestamp(whole)
    year, month, day, hour, minute, second, fraction = found.groups()
    try:
        datetime(int(year), int(month), int(day or 1), int(hour or 0), int(minute or 0), int(second or 0))
    except ValueError as error:
        raise UrdError(f"{part!r} is not a date: {error}.") from None
    return part.replace(" ", "T") + "0" * (7 - len(fraction) if fraction else 0)


def _not_a_timestamp(value: Any) -> UrdError:
    return UrdError(
        f"{value!r} is not a timestamp. Give a whole number, a date such as '2024-03', '2024-03-05' or "
        "'2024-03-05T10:30', or several of those joined by '+'."
    )
