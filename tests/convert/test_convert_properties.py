"""Seeded properties of the converter. ACCEL_TEST_SEEDS=50 makes it a long run."""

import random
import re
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa
import pytest
from memory_rows import Parts, stream
from seeds import SEEDS

from accel.base.errors import AccelError, InputError
from accel.convert.accelerator_names import AcceleratorTyping
from accel.convert.columns import convert_values
from accel.convert.converter import convert_rows
from accel.convert.formatting import format_values
from accel.convert.targets import Typing
from accel.convert.texts import as_texts
from accel.datasets.types import arrow_type

# Each field in Java's letters and in strptime's.
YEARS, DAYS, MINUTES, SECONDS = [("yyyy", "%Y")], [("dd", "%d"), ("d", "%-d")], [("mm", "%M")], [("ss", "%S")]
MONTHS = [("MM", "%m"), ("M", "%-m"), ("MMM", "%b"), ("MMMM", "%B")]
HOURS = [("HH", "%H"), ("H", "%-H"), ("hh", "%I"), ("h", "%-I")]


@pytest.fixture(params=SEEDS)
def dice(request):
    return random.Random(request.param)


def date_pattern(dice, kind):
    """One pattern in both styles."""

    def joined(fields, marks):
        chosen = list(map(dice.choice, fields))
        # Numbers that touch need their full width.
        mark = dice.choice(marks + [""] * all(len(java) > 1 for java, _ in chosen))
        return [mark.join(style) for style in zip(*chosen, strict=True)]

    day = [YEARS, [("DDD", "%j")]] if dice.random() < 0.15 else [YEARS, MONTHS, DAYS]
    parts = [joined(dice.sample(day, len(day)), ["-", "/", ".", " ", ", ", "年"])]
    if dice.random() < 0.2:
        parts.insert(0, dice.choice([("EEE", "%a"), ("EEEE", "%A")]))
    if kind != "date":
        parts = [*parts * (kind != "time"), clock := joined([HOURS, MINUTES, SECONDS], [":", "."])]
        parts += [("SSSSSS", "%f"), *[("a", "%p")] * ("h" in clock[0]), *[("Z", "%z")] * (kind == "datetimetz")]
    return [" ".join(style) for style in zip(*parts, strict=True)]


def moments(dice, kind, count):
    first = datetime(1000, 1, 1, tzinfo=UTC if kind == "datetimetz" else None)
    found = [first + timedelta(microseconds=dice.randrange(284 * 10**15)) for _ in range(count)]
    return [it.date() if kind == "date" else it.time() if kind == "time" else it for it in found]


@pytest.mark.parametrize("kind", ["date", "time", "datetime", "datetimetz"])
def test_dates_are_written_as_python_does_and_read_back(dice, kind):
    for _ in range(12):
        values, styles = [*moments(dice, kind, 40), None], date_pattern(dice, kind)
        expected = [value and value.strftime(styles[1]) for value in values]
        for pattern in styles:
            text = format_values(pa.array(values, arrow_type(kind)), pattern)
            assert text.to_pylist() == expected, pattern
            assert convert_values(text, f"{kind}:{pattern}").values.to_pylist() == values, pattern


def test_a_date_with_a_wrong_digit_is_bad_or_is_what_python_reads(dice):
    for pattern in "%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%a %d %b %Y %I:%M %p", "%Y%j", "%m/%d/%y":
        for count in 1, 1, 1, 1, 200:
            cells = [value.strftime(pattern) for value in moments(dice, "datetime", count)]
            places = [dice.choice([*re.finditer(r"\d", cell)]).start() for cell in cells]
            cells = [f"{cell[:at]}{dice.randrange(10)}{cell[at + 1 :]}" for cell, at in zip(cells, places, strict=True)]
            found = convert_values(pa.array(cells), f"datetime:{pattern}").values.to_pylist()
            assert found == [strictly_read(cell, pattern) for cell in cells]


def strictly_read(cell, pattern):
    try:
        value = datetime.strptime(cell, pattern)
    except ValueError:
        return None
    # strptime lets a wrong weekday and a day past the year's end through.
    return value if value.strftime(pattern.replace("%Y", f"{value.year:04}")) == cell else None


def number_pattern(dice, places):
    point = dice.choice(".,")
    group = dice.choice([" ", "'", "\xa0", "," if point == "." else "."])
    whole = dice.choice(["0", "000", f"#{group}##0", f"#{group}##{group}##0"])
    zeros = dice.randint(0, places)
    body = whole + f"{point}{'0' * zeros}{'#' * (places - zeros)}" * bool(places)
    form = dice.choice(["{}", "{}", "${}", "{} €", "{} kr", "{} 'kg'", "£ {}"]).format(body)
    return dice.choice([form, form, f"{form};({form})", f"{body};{body}-"])


@pytest.mark.parametrize(
    ("kind", "digits", "scale"),
    [("int32", 9, 0), ("int64", 18, 0), ("float32", 6, 2), ("float64", 15, 4), ("decimal(38,6)", 37, 6)],
)
def test_numbers_are_read_back_rounded_to_even(dice, kind, digits, scale):
    for _ in range(25):
        pattern = number_pattern(dice, places := dice.randint(0, scale + 1))
        limits = [10 ** dice.randint(1, digits) for _ in range(dice.choice([2, 60]))]
        exact = [f"{dice.randrange(1 - limit, limit)}e-{scale}" for limit in limits]
        rounded = [f"{Decimal(it):.{min(places, scale)}f}" for it in exact]
        values, expected = (
            pa.array([f"{Decimal(it):f}" for it in its]).cast(arrow_type(kind)) for its in (exact, rounded)
        )
        outcome = convert_values(format_values(values, pattern), f"{kind}:{pattern}")
        assert outcome.values.to_pylist() == expected.to_pylist(), pattern


def test_every_type_is_read_back_from_its_plain_text(dice):
    def some(make):
        return [make() for _ in range(50)]

    columns = {
        "bool": some(lambda: dice.random() < 0.5),
        "int32": [-(2**31), *some(lambda: dice.randrange(2**31))],
        "int64": [-(2**63), *some(lambda: dice.randrange(2**63))],
        "float32": some(lambda: dice.uniform(-1, 1) * 10 ** dice.randrange(-30, 30)),
        "float64": some(lambda: dice.uniform(-1, 1) * 10 ** dice.randrange(-300, 300)),
        "decimal(38,9)": some(lambda: Decimal(f"{dice.randrange(-(10**37), 10**37)}e-9")),
        "json": some(lambda: f'{{"é": [{dice.random()}]}}'),
        "unicode": some(lambda: "".join(dice.choices(' 1é日"\n', k=dice.randrange(4)))),
        **{kind: moments(dice, kind, 50) for kind in ("date", "time", "datetime", "datetimetz")},
    }
    for kind, listed in columns.items():
        values = pa.array(listed, arrow_type(kind))
        assert convert_values(as_texts(values), kind).values == values, kind
        if kind in ("bool", "int64", "float64", "date", "time", "datetime", "datetimetz"):
            assert convert_values(as_texts(values), "auto").values == values, kind
    raw = pa.array(some(lambda: dice.randbytes(dice.randrange(4))))
    assert convert_values(raw, "bytes").values == raw


FAMILIES = [
    ["1", "22", "-3", "1.234", "1,234", "2.5", "2,5", "12.50", "1,234,567", "$5", "€5", "007", "1e-3", "9" * 17],
    ["03/04/2024", "13/04/2024", "04/13/2024", "01/01/2024", "03/04/2024 10:30", "2024-04-03", "03/04/24"],
    ["true", "FALSE", "10:30", "1"],
]


def typed_in_pieces(cells, cuts, spec):
    """The column's type and values, or the error."""
    parts, pieces = Parts(), [pa.table({"a": cells[start:stop]}) for start, stop in pairwise([0, *cuts, len(cells)])]
    try:
        columns = convert_rows(stream(pieces), Typing(types={"a": spec}), parts.write).columns
    except InputError:
        return "refused", []
    return columns[0].type, parts.read(columns)["a"]


def test_the_cuts_between_pieces_change_nothing(dice):
    kinds = Counter()
    for _ in range(80):
        family = dice.choice([0, 0, 1, 1, 2])
        pool = [*dice.sample(FAMILIES[family], dice.randint(1, 3)), *dice.sample(["", " ", "x"], dice.randint(0, 1))]
        cells = dice.choices(pool, k=dice.randint(2, 9))
        spec = dice.choice(
            ["auto", dice.choice([["number", "float64", "decimal(9,3)"], ["datetime"], ["bool"]][family])]
        )
        whole = typed_in_pieces(cells, [], spec)
        cuts = sorted(dice.sample(range(1, len(cells)), dice.randint(1, min(3, len(cells) - 1))))
        assert typed_in_pieces(cells, cuts, spec) == whole, (cells, cuts, spec)
        kinds[whole[0]] += 1
    assert len(kinds) > 5


FIELDS = "yyyy yy MM MMM dd DDD HH hh mm ss S a Z z XXX EEE %Y %d %s %J %:z joda: utf-8 utf-16 hex idna"
GOOD_SPECS = [("date", "yyyy-MM-dd"), ("datetime", "yyyy-MM-dd[ HH:mm]"), ("datetime", "%F"), ("time", "HH:mm")]
GOOD_SPECS += [("int64", "#,##0"), ("decimal(9,2)", "0.00"), ("bool", "T/Z")]
PATTERN_BITS = [*"#0.,;'%¤E-+( )[]:/\\$€9T\n\0\ud800", *FIELDS.split()]
TYPES = "auto date datetime datetimetz time int32 int64 float32 float64 bool number json unicode bytes ascii"
TYPE_BITS = [*TYPES.split(), "decimal(9,2)", "decimal(38,38)", "floatbool", "strbool"]
ODD_TYPE_BITS = ["decimal(", "0", "99", ",", ")", " ", "_16", "_0", "i", "strip", "+None", "pickle", "٣", "\ud800"]
CELL_BITS = [*"0123456789.,-+e( )$%:/TZ\0é", "2024-03-05", "10:30", "12", "Mar", "PM", "nan", "kr.", "€", "9" * 20]


def test_any_type_pattern_and_text_give_a_result_or_one_of_our_errors(dice):
    def some(bits, most):
        return "".join(dice.choices(bits, k=dice.randint(0, most)))

    def converted(typing, table):
        convert_rows(stream([table]), typing, Parts().write)

    typed = [pa.array(it) for it in ([-1.5, None], [Decimal("1.25")], [7], [True], [date.max], [time(1)])]
    typed.append(pa.array([datetime(2024, 3, 5, tzinfo=UTC)]))
    results = Counter()
    for _ in range(500):
        kind, pattern = dice.choice([(dice.choice(TYPE_BITS), some(PATTERN_BITS, 2)), dice.choice(GOOD_SPECS)])
        # Most faults lie close to what is good.
        at = dice.choice([0, len(pattern), dice.randint(0, len(pattern))])
        pattern = pattern[:at] + some(PATTERN_BITS, 2) + pattern[at:]
        spec = kind + some(ODD_TYPE_BITS, dice.choice([0, 0, 2])) + f":{pattern}" * bool(pattern)
        cells = pa.array([some(CELL_BITS, 4) for _ in range(dice.choice([1, 3, 90]))])
        cells = dice.choice([cells, cells, cells.cast(pa.binary()), dice.choice(typed)])
        typing = dice.choice([Typing, AcceleratorTyping])(
            types={"a": spec},
            defaults=dice.choice([{}, {}, {"a": some(CELL_BITS, 2)}, {"a": dice.choice([None, 1.5, date.min])}]),
            filter_bad=dice.random() < 0.5,
            timezone=dice.choice([None, None, "Europe/Paris"]),
        )
        for function, *arguments in (
            (converted, typing, pa.table({"a": cells})),
            (format_values, dice.choice(typed), pattern),
        ):
            try:
                function(*arguments)
                results[function] += 1
            except AccelError:
                pass
            except Exception as error:
                pytest.fail(f"{error!r} from {arguments!a}")
    assert len(results) == 2
    assert min(results.values()) > 20
