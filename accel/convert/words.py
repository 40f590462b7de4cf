"""Readings of cells that are neither numbers nor dates: booleans, text, bytes and JSON."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from accel.convert.cells import Text, each_distinct, split_work
from accel.convert.readings import Parsed, Reading, Traits


@dataclass(frozen=True)
class BoolReading(Reading):
    """The words are in lower case. `otherwise` is the value of any other word."""

    true: tuple[str, ...] = ("true", "t", "yes", "y", "on", "1")
    false: tuple[str, ...] = ("false", "f", "no", "n", "off", "0")
    otherwise: bool | None = None
    source: str = ""
    noun = "boolean"

    def pattern(self, traits: Traits) -> str:
        return self.source

    def may_fit(self, text: Text) -> bool:
        return any(shape.lower().decode(errors="replace") in self.true + self.false for shape in text.sample_shapes)

    def read(self, text: Text) -> Parsed:
        words = pa.array([word.encode(errors="replace") for word in self.true + self.false], pa.binary())
        places = pc.index_in(pc.ascii_lower(text.values).view(pa.binary()), words)
        values = pc.less(places, pa.scalar(len(self.true), pa.int32()))
        return Parsed(values if self.otherwise is None else values.fill_null(self.otherwise))

    def column_type(self, traits: Traits, wanted: str, earlier: str) -> str:
        return "bool"


@dataclass(frozen=True)
class TextReading(Reading):
    """`decode` gets the cells that are not ASCII, or `every_cell`. It raises ValueError on a bad one."""

    decode: Callable[[bytes], str] = bytes.decode
    every_cell: bool = False
    source: str = ""
    strip: bool = False
    noun = "text"

    def pattern(self, traits: Traits) -> str:
        return self.source

    def read(self, text: Text) -> Parsed:
        if self.strip:
            decoded = replace(self, strip=False).read(text).values
            return Parsed(pc.ascii_trim_whitespace(decoded))
        if self.every_cell:
            return Parsed(self._decoded(text.values))
        if self.decode is bytes.decode:
            try:
                return Parsed(text.values.view(pa.binary()).cast(pa.string()))
            except pa.ArrowInvalid:
                pass
        return Parsed(split_work(text.values, pc.invert(pc.string_is_ascii(text.values)), lambda v: v, self._decoded))

    def _decoded(self, cells: pa.Array) -> pa.Array:
        def decode(cell: bytes) -> str | None:
            try:
                return self.decode(cell)
            except (ValueError, RecursionError):
                return None

        return each_distinct(cells.view(pa.binary()), decode, pa.string())


@dataclass(frozen=True)
class BytesReading(Reading):
    strip: bool = False

    def read(self, text: Text) -> Parsed:
        return Parsed((pc.ascii_trim_whitespace(text.values) if self.strip else text.values).view(pa.binary()))


def checked_json(cell: bytes) -> str:
    text = cell.decode()
    json.loads(text, parse_constant=_refuse)
    return text


def _refuse(constant: Any) -> NoReturn:
    raise ValueError(constant)
