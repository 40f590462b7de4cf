"""The Accelerator's converter names, as targets of the one converter."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import UserError
from accel.convert.cells import Text, each_distinct, whole
from accel.convert.dates import DateReading
from accel.convert.numbers import NumberReading
from accel.convert.readings import BoolReading, BytesReading, Parsed, Reading, TextReading
from accel.convert.targets import Target, Typing, date_reading, target_of, text_reading, zone_of

_NAME = re.compile(
    r"(?P<name>int32|int64|float32|float64|floatbool|number|strbool|datetime|date|time|unicode|ascii|bytes|json)"
    r"(?:_(?P<base>0|8|10|16))?(?P<lax>i)?(?P<strip>strip)?(?P<none>\+None)?(?::(?P<argument>.*))?",
    re.DOTALL,
)
_INTEGER = {0: "0[xX][0-9a-fA-F]+|0[0-7]*|[0-9]+", 8: "[0-7]+", 10: "[0-9]+", 16: "(?:0[xX])?[0-9a-fA-F]+"}
_FALSE = ("", "0", "f", "false", "n", "no", "off", "nil", "null")
_MOST_INTEGER_BYTES = 100


@dataclass(frozen=True, kw_only=True)
class AcceleratorTyping(Typing):
    """Takes normalize's type names too, where the Accelerator has no converter of that name."""

    numeric_comma: bool = False

    def target(self, spec: str) -> Target:
        if spec.startswith("complex"):
            raise UserError("There are no complex columns. Keep the text, and split it into two floats with map.")
        found = _NAME.fullmatch(spec)
        if not found:
            return target_of(spec, self.timezone)
        name, argument, strip = found["name"], found["argument"] or "", bool(found["strip"])
        takes_empty = not found["none"]
        if name == "strbool":
            return Target("bool", (BoolReading((), _FALSE, otherwise=True),), verbatim=takes_empty)
        if name in ("unicode", "ascii", "bytes"):
            return Target(name, (_text_reading(name, argument, strip),), verbatim=takes_empty)
        if name in ("date", "datetime", "time") and argument:
            zone = zone_of(self.timezone) if name == "datetime" else None
            reading = date_reading(argument, name, zone, partial_dates=True)
            if isinstance(reading, DateReading):
                reading = replace(reading, ignores_rest=bool(found["lax"]))
            target = Target(name, (reading,))
        elif name in ("date", "datetime", "time", "json") or argument not in ("", "int"):
            target = target_of(f"{name}:{argument}", self.timezone)
        else:
            target = self._number("int64" if argument else name, int(found["base"] or 10), bool(found["lax"]))
        return replace(target, empty_is_bad=takes_empty)

    def _number(self, name: str, base: int, is_lax: bool) -> Target:
        point = "," if self.numeric_comma else "."
        reading: NumberReading = NumberReading(
            point, bare=True, judging=name == "number", checks_whole=name == "number"
        )
        if name.startswith("int") and (is_lax or base != 10):
            reading = _LeadingNumber(digits=_INTEGER[base], base=base, is_lax=is_lax)
        elif is_lax or name == "floatbool":
            digits = rf"(?:\d+[{point}]?\d*|[{point}]\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf)"
            reading = _LeadingNumber(point, digits=digits, is_lax=is_lax)
        return Target("bool" if name == "floatbool" else name, (reading,))


@dataclass(frozen=True, kw_only=True)
class _LeadingNumber(NumberReading):
    """The number that a cell starts with. If it `is_lax`, anything may follow, and no number at all is 0."""

    digits: str
    base: int = 10
    is_lax: bool

    def read(self, text: Text) -> Parsed:
        regex = f"^(?P<number>[-+]?(?:{self.digits})){'' if self.is_lax else '$'}"
        numbers = pc.extract_regex(text.values.view(pa.binary()), regex).flatten()[0].view(pa.string())
        if self.base != 10:
            numbers = each_distinct(numbers, self._in_base_ten, pa.string())
        return super().read(Text(numbers.fill_null("0" if self.is_lax else "?")))

    def read_plain(self, text: Text) -> None:
        """Plain digits may be in another base."""

    def typed(self, parsed: Parsed, kind: str) -> pa.Array:
        if kind == "bool":
            return pc.not_equal(super().typed(parsed, "float64"), whole(0))
        return super().typed(parsed, kind)

    def _in_base_ten(self, number: str) -> str:
        base = self.base or (16 if "x" in number.lower() else 8 if number.lstrip("+-")[0] == "0" else 10)
        if len(number) > _MOST_INTEGER_BYTES or (base == 8 and set(number) & {"8", "9"}):
            return "?"
        return str(int(number, base))


def _text_reading(name: str, argument: str, strip: bool) -> Reading:
    if name == "bytes":
        return BytesReading(strip)
    if name == "unicode":
        encoding, _, errors = argument.partition("/")
        return replace(text_reading(encoding or "utf-8", errors or "strict"), strip=strip)
    if argument == "strict":
        return replace(text_reading("ascii"), strip=strip)
    if argument not in ("", "replace", "encode"):
        raise UserError(f"There is no converter ascii:{argument}. Choose replace, encode or strict.")
    unwanted = re.compile(rb"[\x80-\xff\\]" if argument == "encode" else rb"[\x80-\xff]")

    def in_octal(cell: bytes) -> str:
        return unwanted.sub(lambda found: b"\\%03o" % found[0][0], cell).decode()

    return TextReading(in_octal, every_cell=argument == "encode", strip=strip)
