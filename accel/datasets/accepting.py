"""What a written column accepts. Whole lists and arrays take a fast path; anything unusual is judged value by value."""

import json
import math
import pickle
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from operator import attrgetter, countOf
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import DatasetUsageError
from accel.datasets.dataset import NO_DEFAULT
from accel.datasets.pickles import PROTOCOL
from accel.datasets.types import arrow_type, contiguous, storable_categories, storable_type

# A `number` column's type is known only at its end. Until then each value is in one of these fields.
NUMBER = pa.struct([("whole", pa.int64()), ("real", pa.float64())])

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "unicode": (str,),
    "ascii": (str,),
    "json": (str,),
    "bytes": (bytes,),
    "pickle": (bytes,),
    "bool": (bool,),
    "int32": (int,),
    "int64": (int,),
    "float32": (float, int),
    "float64": (float, int),
    "number": (int, float),
    "decimal": (Decimal, int),
    "date": (date,),
    "time": (time,),
    "datetime": (datetime,),
    "datetimetz": (datetime,),
}
_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "json": json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode,
    "pickle": lambda value: pickle.dumps(value, PROTOCOL),
}


def _parse_number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("int32", "int64"), int),
    **dict.fromkeys(("float32", "float64"), float),
    "number": _parse_number,
    "json": json.loads,
}
_CONVERSION_ERRORS = (pa.ArrowException, ArithmeticError, TypeError, ValueError)


class Refused(Exception):
    """A value that a column cannot hold. Where there are several values, `position` is that of the first bad one."""

    def __init__(self, reason: str, position: int = 0) -> None:
        super().__init__(reason)
        self.reason, self.position = reason, position


@dataclass(frozen=True)
class ColumnRule:
    """A column as it was declared. Values of json and pickle columns go through `capture` before anything else."""

    name: str
    type: str
    none_support: bool = False
    default: Any = NO_DEFAULT
    parses: bool = False

    @classmethod
    def declared(cls, name: str, kind: Any, default: Any = NO_DEFAULT, none_support: bool = False) -> "ColumnRule":
        """`kind` is a type's name, a (name, none_support) pair, or another dataset's column."""
        if hasattr(kind, "none_support"):
            kind = kind.type, kind.none_support
        if isinstance(kind, tuple | list) and len(kind) == 2:
            kind, none_support = kind[0], none_support or kind[1]
        if not (isinstance(name, str) and isinstance(kind, str)):
            raise DatasetUsageError(f"A column takes a name and a type such as 'int64', not {name!r} and {kind!r}.")
        bare = kind.removeprefix("parsed:") if kind.removeprefix("parsed:") in _PARSERS else kind
        own = "unicode" if bare == "text" else bare.replace(" ", "")
        rule = cls(name, own, bool(none_support) or default is None, default, bare != kind)
        try:
            rule.arrow_type, rule._default  # noqa: B018 - a bad declaration fails here, not at the first row
        except DatasetUsageError as error:
            raise error.within(f"Column {name!r}") from None
        except Refused as refusal:
            raise DatasetUsageError(f"the default {refusal.reason}", place=f"Column {name!r}") from None
        return rule

    @cached_property
    def arrow_type(self) -> pa.DataType:
        return NUMBER if self.type == "number" else arrow_type(self.type)

    @property
    def is_encoded(self) -> bool:
        return self.type in _ENCODERS

    def capture(self, value: Any) -> Any:
        """A json or pickle value as it is now, since the caller may go on to change it."""
        return self._or_default(self._encoded, value)

    def accept(self, value: Any) -> Any:
        """The value as the column will hold it."""
        return self._or_default(self._checked, value)

    def from_values(self, values: list[Any]) -> pa.Array:
        with suppress(*_CONVERSION_ERRORS):
            if self._are_plain(values) and (array := self._verified(self._array(values), values)) is not None:
                return array
        return self._array(self._each(self.accept, values))

    def from_column(self, values: list[Any] | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """In Arrow, a json column takes JSON text and a pickle column pickled bytes, as `batches` gives them."""
        if isinstance(values, list):
            return self.from_values(self._each(self.capture, values) if self.is_encoded else values)
        values = _storable(values)
        if self.type == "json" and values.type == pa.string():
            return self._array(self._each(self._json_text, values.to_pylist()))
        if (self.none_support or not values.null_count) and self._can_cast(values.type):
            with suppress(*_CONVERSION_ERRORS):
                cast = _as_number(values) if self.type == "number" else values.cast(self.arrow_type)
                if self._verified(cast, values) is not None:
                    return cast
        return self.from_values(values.to_pylist())

    @cached_property
    def _python_types(self) -> tuple[Any, ...]:
        return _PYTHON_TYPES[self.type.partition("(")[0]]

    @cached_property
    def _default(self) -> Any:
        if self.default is NO_DEFAULT:
            return NO_DEFAULT
        return self._encoded(self.default) if self.is_encoded else self._checked(self.default)

    def _or_default(self, judge: Callable[[Any], Any], value: Any) -> Any:
        try:
            return judge(value)
        except Refused:
            if self._default is NO_DEFAULT:
                raise
            return self._default

    @staticmethod
    def _each(judge: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        accepted: list[Any] = []
        try:
            for value in values:
                accepted.append(judge(value))
        except Refused as refusal:
            raise Refused(refusal.reason, len(accepted)) from None
        return accepted

    def _are_plain(self, values: list[Any]) -> bool:
        allowed = self._python_types
        if countOf(map(type, values), allowed[0]) != len(values):
            found = set(map(type, values)) - ({type(None)} if self.none_support else set())
            if not found.issubset(allowed):
                return False
        if self.type not in ("time", "datetime", "datetimetz"):
            return True
        zones = map(attrgetter("tzinfo"), filter(None, values))
        return all(zones) if self.type == "datetimetz" else not any(zones)

    def _can_cast(self, kind: pa.DataType) -> bool:
        types = pa.types
        if self.type == "number" or types.is_floating(self.arrow_type):
            return bool(types.is_integer(kind) or types.is_floating(kind))
        if types.is_decimal(self.arrow_type):
            return bool(types.is_integer(kind) or types.is_decimal(kind))
        return bool(kind == self.arrow_type or (types.is_integer(kind) and types.is_integer(self.arrow_type)))

    def _verified(self, array: Any, given: Any) -> Any:
        """None if the array holds something that Arrow lets through but the column does not."""
        if self.type == "ascii":
            return array if pc.all(pc.string_is_ascii(array), min_count=0).as_py() else None
        if self.type == "float32" and (infinite := pc.sum(pc.is_inf(array)).as_py()):
            wide = pa.array(given, pa.float64()) if isinstance(given, list) else given
            return array if pc.sum(pc.is_inf(wide)).as_py() == infinite else None
        return array

    def _array(self, values: list[Any]) -> pa.Array:
        if self.type != "number":
            return pa.array(values, self.arrow_type)
        if float not in set(map(type, values)):
            return _as_number(pa.array(values, pa.int64()))
        with suppress(pa.ArrowInvalid):
            return _as_number(pa.array(values, pa.float64()))
        whole = pa.array([value if type(value) is int else None for value in values], pa.int64())
        real = pa.array([None if type(value) is int else value for value in values], pa.float64())
        return pc.if_else(whole.is_valid(), _as_number(whole), _as_number(real))

    def _encoded(self, value: Any) -> Any:
        if value is None and self.none_support:
            return None
        try:
            return _ENCODERS[self.type](json.loads(value) if self.parses and isinstance(value, str) else value)
        except (TypeError, ValueError, AttributeError, pickle.PicklingError) as error:
            raise Refused(f"{_shown(value)} cannot be stored as {self.type}: {error}.") from None

    def _json_text(self, text: str | None) -> Any:
        try:
            json.loads(text or ("null" if text is None else ""))
        except ValueError:
            if self._default is NO_DEFAULT:
                raise Refused(f"{_shown(text)} is not JSON.") from None
            return self._default
        return self.accept(text)

    def _checked(self, value: Any) -> Any:
        if value is None:
            if self.none_support:
                return None
            raise Refused("None is not allowed. Declare the column with none_support=True, or with a default.")
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            value = value.item()
        if self.parses and isinstance(value, str) and not self.is_encoded:
            try:
                value = _PARSERS[self.type](value)
            except ValueError:
                raise Refused(f"{_shown(value)} cannot be read as {self.type}.") from None
        allowed = self._python_types
        # To Python, a bool is an int and a datetime is a date.
        if not isinstance(value, allowed) or any(isinstance(value, t) and t not in allowed for t in (bool, datetime)):
            raise Refused(f"{_shown(value)} is of type {type(value).__name__}, but the column is {self.type}.")
        if isinstance(value, datetime | time) and (value.tzinfo is None) == (self.type == "datetimetz"):
            remedy = "has a time zone, which only datetimetz holds" if value.tzinfo else "has no time zone"
            raise Refused(f"{value} {remedy}, but the column is {self.type}.")
        try:
            return self._fitted(value)
        except (*_CONVERSION_ERRORS, struct.error):
            raise Refused(f"{_shown(value)} does not fit in {self.type}.") from None

    def _fitted(self, value: Any) -> Any:
        """Raises if anything but a float's last digits would be lost."""
        if self.type == "number":
            if isinstance(value, int) and -(2**63) <= value < 2**63:
                return int(value)
            fitted = float(value)
        elif self.type in ("float32", "float64"):
            fitted = struct.unpack("<f", struct.pack("<f", value))[0] if self.type == "float32" else float(value)
        else:
            pa.scalar(value, self.arrow_type)
            if (self.type == "ascii" and not value.isascii()) or getattr(value, "nanosecond", False):
                raise ValueError(value)
            return value
        if isinstance(value, int) and fitted != value:
            raise ValueError(value)
        return fitted


def _storable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        values = storable_categories(values)
        kind = storable_type(values.type)
    except (DatasetUsageError, pa.ArrowInvalid) as error:
        raise Refused(str(error)) from None
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        # The first value that does not come back unchanged. An unsigned integer does, having turned negative.
        lossy = values.cast(kind, safe=False)
        lost = pc.less(lossy, 0) if pa.types.is_integer(kind) else pc.not_equal(lossy.cast(values.type), values)
        position = max(pc.index(lost, True).as_py(), 0)
        raise Refused(f"{values[position].cast(pa.string())} does not fit in {kind}.", position) from None


def _as_number(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = contiguous(values)
    if pa.types.is_integer(values.type):
        whole, real = values.cast(pa.int64()), pa.nulls(len(values), pa.float64())
    else:
        values = values.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        whole = pc.if_else(is_whole, values, None).cast(pa.int64(), safe=False)
        real = pc.if_else(is_whole, None, values)
    return pa.StructArray.from_arrays([whole, real], fields=list(NUMBER))


def plain_number(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A NUMBER array as int64 if it can be, else as float64. The caller has to refuse integers that this rounds."""
    whole, real = values.flatten()
    return whole if real.null_count == len(real) else pc.coalesce(real, whole.cast(pa.float64(), safe=False))


def _shown(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 1000:
        return f"A number of {math.ceil(value.bit_length() * math.log10(2))} digits"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
