"""Plain numerals, such as -1234.5 or 1e-3, as values of a number type. What does not fit becomes null."""

from decimal import Decimal
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from accel.convert.cells import null_unless, split_work, whole
from accel.convert.readings import Traits

# A float64 holds any number of this many digits.
FLOAT_DIGITS = 15
MOST_DIGITS = 38
_PARTS = r"^(?P<sign>-?)(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE](?P<minus>-?)\+?(?P<exponent>\d{1,4}))?$"


def as_floats(numerals: pa.Array, kind: pa.DataType, traits: Traits) -> pa.Array:
    values = numerals.cast(kind)
    if "exponent" not in traits.marks and max(traits.whole, traits.scale) < MOST_DIGITS:
        return values
    overflow = pc.and_(pc.is_inf(values), pc.invert(pc.match_substring(numerals, "i", ignore_case=True)))
    underflow = pc.and_(pc.equal(values, whole(0)), pc.match_substring_regex(numerals, "^[^eE]*[1-9]"))
    return null_unless(pc.invert(pc.or_(overflow, underflow)), values)


def as_integers(numerals: pa.Array, kind: pa.DataType, traits: Traits) -> pa.Array:
    safe_digits = 18 if kind == pa.int64() else 9
    if traits.whole <= safe_digits and not traits.marks & {"fraction", "exponent", "special"}:
        return numerals.cast(kind)

    def careful(odd: pa.Array) -> pa.Array:
        exact = _exact_decimals(odd, pa.decimal128(MOST_DIGITS, 0))
        limit = 1 << (kind.bit_width - 1)
        low, high = (pa.scalar(Decimal(bound), exact.type) for bound in (-limit, limit))
        return null_unless(pc.and_(pc.greater_equal(exact, low), pc.less(exact, high)), exact).cast(kind)

    digits = pc.ascii_ltrim(numerals, "-")
    odd = pc.or_(pc.invert(pc.ascii_is_decimal(digits)), pc.greater(pc.binary_length(digits), whole(safe_digits)))
    return split_work(numerals, odd, lambda usual: usual.cast(kind), careful)


def as_decimals(numerals: pa.Array, kind: pa.DataType, traits: Traits) -> pa.Array:
    """Arrow's cast wraps around on too many digits, so they are counted first."""
    room = kind.precision - kind.scale
    lettered = bool(traits.marks & {"exponent", "special"})
    if traits.whole <= room and traits.scale <= kind.scale and not lettered:
        return numerals.cast(kind)
    before, after = digit_counts(numerals)
    odd = pc.or_(pc.greater(before, whole(room)), pc.greater(after, whole(kind.scale)))
    if lettered:
        odd = pc.or_(odd, has_letters(numerals))
    return split_work(numerals, odd, lambda usual: usual.cast(kind), lambda rest: _exact_decimals(rest, kind))


def has_letters(numerals: pa.Array) -> pa.Array:
    return pc.binary_length(pc.ascii_ltrim(numerals, "-.0123456789")).cast(pa.bool_())


def digit_counts(numerals: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Before and after the point."""
    lengths, points = pc.binary_length(numerals), pc.find_substring(numerals, ".")
    points = pc.if_else(pc.less(points, pa.scalar(0, pa.int32())), lengths, points)
    before = pc.subtract(points, pc.starts_with(numerals, "-").cast(pa.int32()))
    one = pa.scalar(1, pa.int32())
    return before, pc.subtract(pc.max_element_wise(pc.subtract(lengths, points), one), one)


def floats_hold(numerals: pa.Array) -> bool:
    """Whether a float64, printed to as many places, gives each numeral back, as it does 2.6299999999999999."""
    long = numerals.filter(pc.greater(pc.binary_length(numerals), whole(FLOAT_DIGITS)))
    # What has an exponent was printed from a float.
    long = pc.ascii_ltrim(long.filter(pc.invert(has_letters(long))), "-")
    if not len(long):
        return True
    # An integer this long is a count or an id, even if a float happens to hold it.
    if pc.and_(pc.ascii_is_decimal(long), pc.greater(pc.binary_length(long), whole(FLOAT_DIGITS))).true_count:
        return False
    long = pc.ascii_lpad(pc.ascii_rtrim(pc.ascii_rtrim(long, "0"), "."), 1, "0")
    after = digit_counts(long)[1]
    digits = pc.ascii_ltrim(pc.replace_substring(long, ".", ""), "0")
    units = null_unless(pc.less_equal(pc.binary_length(digits), whole(18)), pc.ascii_lpad(digits, 1, "0"))
    # 10**22 is the last power of ten that is a float.
    powers = pa.array([float(10**scale) for scale in range(23)], pa.float64())
    factors = powers.take(null_unless(pc.less(after, whole(len(powers))), after))
    misses = _product_minus(long.cast(pa.float64()), factors, units.cast(pa.int64()))
    is_printed = pc.less(pc.abs(misses), pa.scalar(0.5, pa.float64())).fill_null(False)
    # Nearly always there are none of these, or the first one settles it.
    for numeral in long.filter(pc.invert(is_printed)).unique():
        written, places = Decimal(numeral.as_py()), len(numeral.as_py().partition(".")[2])
        if written not in (Decimal(f"{float(written):.{places}f}"), Decimal(repr(float(written)))):
            return False
    return True


def _product_minus(left: pa.Array, right: pa.Array, near: pa.Array) -> pa.Array:
    """left * right - near, without rounding the product: Dekker's method, which multiplies half-length floats."""

    def halves(values: pa.Array) -> tuple[pa.Array, pa.Array]:
        stretched = pc.multiply(values, pa.scalar(2.0**27 + 1, pa.float64()))
        high = pc.subtract(stretched, pc.subtract(stretched, values))
        return high, pc.subtract(values, high)

    rounded = null_unless(near.is_valid(), pc.multiply(left, right))
    error = pc.negate(rounded)
    for one, other in product(halves(left), halves(right)):
        error = pc.add(error, pc.multiply(one, other))
    floor = pc.floor(rounded)
    apart = pc.subtract(floor.cast(pa.int64()), near).cast(pa.float64())
    return pc.add(apart, pc.add(pc.subtract(rounded, floor), error))


def _exact_decimals(numerals: pa.Array, kind: pa.DataType) -> pa.Array:
    """Rewrites each as its significant digits and an exponent, so that idle zeros do not count."""
    parts = pc.extract_regex(numerals, _PARTS)
    sign, before, after, minus, exponent = parts.flatten()
    nothing, zero = pa.scalar("", pa.string()), pa.scalar("0", pa.string())
    written = pc.ascii_ltrim(pc.binary_join_element_wise(before, after, nothing), "0")
    digits = pc.ascii_rtrim(written, "0")
    count = pc.binary_length(digits)
    power = pc.binary_join_element_wise(minus, exponent, zero).cast(pa.int64())
    power = pc.subtract(pc.add(power, pc.binary_length(written)), pc.add(count, pc.binary_length(after)))
    fits = pc.and_(
        pc.greater_equal(power, whole(-kind.scale)),
        pc.less_equal(pc.add(count, power), whole(kind.precision - kind.scale)),
    )
    rewritten = pc.binary_join_element_wise(sign, digits, pa.scalar("e", pa.string()), power.cast(pa.string()), nothing)
    return pc.if_else(count.cast(pa.bool_()), null_unless(fits, rewritten), zero).cast(kind)
