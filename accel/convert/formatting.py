"""Writing dates and numbers by pattern."""

from decimal import ROUND_HALF_EVEN, Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import Setting, UserError
from accel.convert.cells import each_distinct, split_work, whole
from accel.convert.patterns import (
    EPOCHS,
    MONTHS,
    WEEKDAYS,
    NumberPattern,
    Token,
    check_letters,
    date_tokens,
    fields_of,
    number_pattern,
)
from accel.datasets.types import without_dictionary

# Where each field is in Arrow's own text for a timestamp.
_SPANS = {"year": (0, 4), "short_year": (2, 4), "month": (5, 7), "day": (8, 10)}
_SPANS |= {"hour": (11, 13), "minute": (14, 16), "second": (17, 19)}
_CLOCK_FIELDS = {"hour", "hour12", "minute", "second", "fraction", "half"}
_MOST_PLACES = 20
# Below this, a float scaled to whole units still tells a tie from its neighbours.
_LARGEST_SCALED = 1e14
_WIDE = Context(prec=400, rounding=ROUND_HALF_EVEN)


def format_values(values: pa.Array | pa.ChunkedArray, pattern: str) -> pa.Array:
    """Text for each value. Null stays null. UserError if the pattern is malformed or does not suit the type."""
    values = without_dictionary(values)
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return _format_dates(values, pattern)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return _format_numbers(values, number_pattern(pattern))
    if pa.types.is_boolean(kind) and pattern.count("/") == 1:
        return pc.if_else(values, *map(_text, pattern.split("/")))
    if values.null_count == len(values) and len(values):
        return pa.nulls(len(values), pa.string())
    raise UserError(f"The pattern {pattern!r} is for dates or numbers, not {kind}. Type the column first.")


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text.encode(errors="replace").decode(), pa.string())


def _joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _text(""))


def _sliced(text: pa.Array, start: int, stop: int = 1 << 30) -> pa.Array:
    return pc.binary_slice(text.view(pa.binary()), start, stop).view(pa.string())


def _format_dates(values: pa.Array, pattern: str) -> pa.Array:
    is_time, is_zoned = pa.types.is_time(values.type), bool(getattr(values.type, "tz", None))
    if is_time:
        values = values.cast(pa.time64("us")).view(pa.timestamp("us"))
    stamps = values.cast(pa.timestamp("us", "UTC" if is_zoned else None)).view(pa.timestamp("us"))
    if pattern in EPOCHS:
        exact = stamps.view(pa.int64()).cast(pa.decimal128(38, 0)).view(pa.decimal128(38, EPOCHS[pattern]))
        return _format_numbers(exact, number_pattern("0.######"))
    check_letters(pattern)
    tokens = date_tokens(pattern)
    fields = set(fields_of(tokens))
    if is_time and fields - _CLOCK_FIELDS:
        raise UserError(f"The pattern {pattern!r} has more than a time of day. Use fields such as HH:mm:ss.")
    if fields & {"offset", "zone"} and not is_zoned:
        remedy = ("Type them with one, as in ", Setting("timezone", "Europe/Paris"), ".")
        raise UserError(f"The pattern {pattern!r} has a zone, but the values have none.", remedy=remedy)
    iso = stamps.cast(pa.string())
    if pc.not_equal(pc.binary_length(iso), whole(26)).true_count:
        raise UserError(f"The pattern {pattern!r} cannot show a year outside 0 to 9999. Filter such rows out.")
    # The empty slice keeps the nulls where the pattern has only constants.
    return _joined(_sliced(iso, 0, 0), *(_date_field(it, stamps, iso) for it in tokens if it.field not in "[]"))


def _date_field(token: Token, stamps: pa.Array, iso: pa.Array) -> pa.Array | pa.Scalar:
    field, width = token.field, token.width
    if field == "text":
        return _text(token.text)
    if field in _SPANS:
        digits = _sliced(iso, *_SPANS[field])
        return digits.cast(pa.int32()).cast(pa.string()) if width == 1 and field != "year" else digits
    if field == "fraction":
        return pc.ascii_rpad(_sliced(iso, 20, 20 + width), width, "0")
    if field == "day_of_year":
        return pc.ascii_lpad(pc.day_of_year(stamps).cast(pa.string()), width, "0")
    if field in ("offset", "zone"):
        forms = {"Z": "+0000", "x": "+00", "xx": "+0000"}
        return _text("UTC" if field == "zone" else "Z" if "X" in token.text else forms.get(token.text, "+00:00"))
    letters = 3 if width <= 3 else None
    words, index = {
        "month_name": (["", *(name[:letters] for name in MONTHS)], pc.month),
        "weekday": ([name[:letters] for name in WEEKDAYS], pc.day_of_week),
        "hour12": ([f"{hour % 12 or 12:0{width}}" for hour in range(24)], pc.hour),
        "half": (["AM"] * 12 + ["PM"] * 12, pc.hour),
    }[field]
    return pa.array(words, pa.string()).take(index(stamps))


def _format_numbers(values: pa.Array, pattern: NumberPattern) -> pa.Array:
    if pattern.exponent or pattern.most_fraction > _MOST_PLACES or "¤" in pattern.source:
        raise UserError(
            f"The pattern {pattern.source!r} cannot be written. Leave out exponents and ¤, "
            f"and keep to {_MOST_PLACES} decimals."
        )
    places = pattern.most_fraction
    is_float = pa.types.is_floating(values.type)
    units = (_float_units if is_float else _exact_units)(values, places + 2 * pattern.percent)
    digits = pc.ascii_lpad(pc.ascii_ltrim(units, "-0"), places + max(pattern.least_whole, 1), "0")
    text = _grouped(_sliced(digits, 0, -places) if places else digits, pattern)
    if places:
        fraction = _sliced(digits, -places)
        if pattern.least_fraction < places:
            fraction = pc.ascii_rpad(pc.ascii_rtrim(fraction, "0"), pattern.least_fraction, "0")
        text = pc.ascii_rtrim(_joined(text, _text(pattern.point), fraction), pattern.point)
    negative = pc.starts_with(units, "-")
    prefix, suffix = (
        pc.if_else(negative, _text(minus), _text(plus))
        for minus, plus in zip(pattern.negative, pattern.positive, strict=True)
    )
    text = _joined(prefix, text, suffix)
    # Only NaN and the infinities have no units.
    return pc.coalesce(text, values.cast(pa.string())) if text.null_count > values.null_count else text


def _exact_units(values: pa.Array, places: int) -> pa.Array:
    """Each value times 10**places, rounded to a whole number with ties to even, as text."""
    scale = getattr(values.type, "scale", 0)
    if scale > places:
        wide = values.cast(pa.decimal256(76, scale))
        values = pc.round(wide, places, round_mode="half_to_even").cast(pa.decimal256(76, places))
        scale = places
    if pa.types.is_decimal(values.type):
        values = values.view((pa.decimal256 if values.type.bit_width == 256 else pa.decimal128)(values.type.precision))
    return _joined(values.cast(pa.string()), _text("0" * (places - scale)))


def _float_units(values: pa.Array, places: int) -> pa.Array:
    """Rounds the number that the float is shown as, so 2.345 is a tie although its binary value is above it."""
    if values.type != pa.float64():
        values = values.cast(pa.string()).cast(pa.float64())
    scale, half = pa.scalar(10.0**places, pa.float64()), pa.scalar(0.5, pa.float64())

    def usual(floats: pa.Array) -> pa.Array:
        below = pc.floor(pc.multiply(floats, scale))
        middle = pc.add(below, half)
        tie = pc.divide(middle, scale)
        nearest = pc.add(below, pc.greater(floats, tie).cast(pa.float64()))
        rounded = pc.if_else(pc.equal(floats, tie), pc.round(middle, round_mode="half_to_even"), nearest)
        return rounded.cast(pa.int64()).cast(pa.string())

    def huge(value: float) -> str | None:
        exact = Decimal(repr(value))
        return str(int(_WIDE.to_integral_value(_WIDE.scaleb(exact, places)))) if exact.is_finite() else None

    def large(floats: pa.Array) -> pa.Array:
        return split_work(
            floats,
            _reaches(floats, 1e37),
            lambda rest: _exact_units(rest.cast(pa.string()).cast(pa.decimal256(76, 38)), places),
            lambda rest: each_distinct(rest, huge, pa.string()),
        )

    return split_work(values, _reaches(pc.multiply(values, scale), _LARGEST_SCALED), usual, large)


def _reaches(floats: pa.Array, limit: float) -> pa.Array:
    """True for NaN too."""
    return pc.invert(pc.less(pc.abs(floats), pa.scalar(limit, pa.float64())))


def _grouped(digits: pa.Array, pattern: NumberPattern) -> pa.Array:
    first, later = pattern.group_sizes
    longest = pc.max(pc.binary_length(digits)).as_py() or 0
    if not pattern.group or longest <= first:
        return digits
    groups = [_sliced(digits, -end - later, -end) for end in range(first, longest, later)]
    joined = pc.binary_join_element_wise(*reversed(groups), _sliced(digits, -first), _text(pattern.group))
    return pc.utf8_ltrim(joined, pattern.group)
