import json
import pickle
import random
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

import pytest
from mutations import mutated

from accel.base.errors import UrdError
from accel.urd.timestamps import Timestamp

IN_ORDER = ["0", "9", "9+1", "9+2024-01", "10", "2020", "20240305", "1999-12", "2024-03", "2024-03+2", "2024-03+10"]
IN_ORDER += ["2024-03-05", "2024-03-05+1", "2024-03-05T09", "2024-03-05T10:30:00", "2024-03-05T10:30:00.500000"]


def test_numbers_sort_numerically_before_dates_and_a_prefix_before_its_extensions():
    shuffled = random.Random(1).sample(IN_ORDER, len(IN_ORDER))
    assert [str(timestamp) for timestamp in sorted(map(Timestamp, shuffled))] == IN_ORDER


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (7, "7"),
        ("007", "7"),
        (date(2024, 3, 5), "2024-03-05"),
        ("2024-03-05 10:30:00.5", "2024-03-05T10:30:00.500000"),
        (datetime(2024, 3, 5, 1, tzinfo=timezone(timedelta(hours=2))), "2024-03-04T23:00:00"),
        ((date(2024, 3, 5), 2), "2024-03-05+2"),
    ],
)
def test_each_form_has_one_text(given, text):
    assert json.dumps(pickle.loads(pickle.dumps(Timestamp(given)))) == f'"{text}"'
    assert Timestamp(text) == given and hash(Timestamp(given)) == hash(text)


@pytest.mark.parametrize(
    "given", ["2020-13-45", "2023-02-29", "2024-03-05T24", "2024-3", "", "1+", -1, 1.5, True, None, (), "٣", "9" * 200]
)
def test_what_is_no_timestamp_is_refused(given):
    with pytest.raises(UrdError):
        Timestamp(given)


def test_any_text_is_refused_or_has_one_form_and_one_place_in_the_order():
    rng, accepted = random.Random(1), []
    pieces = [*"0019+-T :.Z\n²٣", "", "-02", "-29", ":60", ".5", "0000", "9" * 60]
    for _ in range(4000):
        with suppress(UrdError):
            accepted.append(Timestamp(mutated(rng, rng.choice(IN_ORDER), pieces, most=3)))
    assert 400 < len(accepted) < 3600

    def place_of(timestamp):
        return [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in timestamp.split("+")]

    texts = [str(timestamp) for timestamp in sorted(accepted)]
    assert texts == [str(Timestamp(text)) for text in sorted(texts, key=place_of)]


def test_comparing_with_plain_values_from_either_side():
    assert Timestamp(9) < "10" and "10" > Timestamp(9) and Timestamp(10) > 9 and Timestamp(9) != "10"  # noqa: SIM300
    day = Timestamp("2024-03-05")
    assert date(2024, 3, 4) < day <= date(2024, 3, 5) and day < datetime(2024, 3, 5, 1)
    assert "2024" <= day < "2025" and day > "" and day != "latest"
    with pytest.raises(TypeError):
        assert day < None
