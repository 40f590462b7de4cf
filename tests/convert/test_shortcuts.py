"""Each quick way to a result, against the general one."""

import random
from dataclasses import replace

import pyarrow as pa
import pytest

from accel.convert.cells import Text, cells_of
from accel.convert.columns import convert_values
from accel.convert.numbers import NumberReading


def test_plain_numerals_read_as_their_shapes_do():
    rng, reading = random.Random(2), NumberReading(judging=True)

    def digits(most):
        return "".join(rng.choices("00159", k=rng.randint(max(most - 1, 0), most)))

    for _ in range(1000):
        signs, points = rng.choice([[""], ["-"], ["", "-"]]), rng.choice([[False], [True], [False, True]])
        before, after = rng.randint(1, 4), rng.randint(1, 3)
        cells = [rng.choice(signs) + digits(before) + rng.choice(points) * f".{digits(after)}" for _ in range(3)]
        text = Text(pa.array([cell if cell.strip("-.") else "1" for cell in cells]))
        quick, general = reading.read_plain(text), reading._judged(reading._read_shapes(text))
        # Shapes count leading zeros as digits.
        assert replace(quick.traits, whole=general.traits.whole) == general.traits, cells
        assert quick.traits.whole == max(len(cell.partition(".")[0].lstrip("-0")) for cell in text.values.to_pylist())
        assert quick.ready == reading.typed(general, str(quick.ready.type).replace("double", "float64"))


@pytest.mark.parametrize("verbatim", [False, True])
def test_cells_spread_back_to_their_rows(verbatim):
    rng = random.Random(3)
    for _ in range(300):
        pool = rng.sample([None, "", " ", "1", " 1", "22 ", "333"], rng.randint(1, 4))
        rows = rng.choices(pool, k=rng.choice([9, 20, 600]))
        values, start = pa.array(rows, pa.string()), rng.choice([0, 3, 8])
        cells = cells_of((values.dictionary_encode() if rng.random() < 0.3 else values)[start:], verbatim=verbatim)
        expected = [row if verbatim else (row or "").strip() or None for row in rows[start:]]
        assert cells.spread(cells.text.values).to_pylist() == expected
        assert cells.spread(cells.text.lengths).to_pylist() == [None if it is None else len(it) for it in expected]
        assert cells.filled == len(expected) - expected.count(None)


def test_one_padded_code_among_many_numbers_keeps_a_column_text():
    numbers = [str(number) for number in range(10_000, 12_000)]
    assert convert_values(pa.array(numbers), "auto").spec == "int64"
    assert convert_values(pa.array([*numbers, "01067"]), "auto").spec == "unicode"
