"""Each quick way to a result, against the general one."""

import math
import random
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from accel.datasets import parquet
from accel.datasets.extremes import extremes
from accel.formats.convert import convert_values
from accel.formats.convert.cells import Text, cells_of
from accel.formats.convert.numbers import NumberReading


def test_extremes_of_floats_are_arrows_own():
    rng = random.Random(1)
    odd = [None, 0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 5e-324, -5e-324]
    for _ in range(2000):
        pool = rng.sample(odd, rng.randrange(3)) + [rng.uniform(-9, 9) for _ in range(rng.randrange(1, 4))]
        values = pa.array(rng.choices(pool, k=rng.randrange(1, 9)), pa.float64())[rng.randrange(2) :]
        expected = tuple(pc.min_max(values).as_py().values())
        for found, wanted in zip(extremes(values), expected, strict=True):
            assert found == wanted or (math.isnan(found) and math.isnan(wanted)), values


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


def test_parts_with_and_without_nulls_are_read_as_one_by_duckdb(tmp_path):
    paths = [str(tmp_path / name) for name in "ab"]
    for path, numbers in zip(paths, ([1, 2], [None, 3]), strict=True):
        Path(path).write_bytes(parquet.encode(pa.table({"n": numbers})))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        query = "SELECT count(n), count(*), (SELECT count(*) FROM parts WHERE n IS NULL) FROM parts"
        connection.read_parquet(paths).create_view("parts")
        assert connection.sql(query).fetchall() == [(3, 4, 1)]


def test_duckdb_finds_nan_in_a_part_with_its_default_settings(tmp_path):
    (path := tmp_path / "nan.parquet").write_bytes(parquet.encode(pa.table({"x": [1.0, 2.0, math.nan]})))
    assert duckdb.execute("SELECT count(*) FROM read_parquet(?) WHERE x < 5", [str(path)]).fetchall() == [(2,)]


def test_differences_that_overflow_are_read_back_by_arrow_and_duckdb(tmp_path):
    rng = random.Random(4)
    columns = {}
    for bits in 32, 64:
        limit = 1 << (bits - 1)
        numbers = [-limit, limit - 1, None, -limit, *(rng.randrange(-limit, limit) for _ in range(3000))]
        columns[f"int{bits}"] = pa.array(numbers, f"int{bits}")
    seconds = pa.array(rng.sample(range(80_000), len(numbers)), pa.int32())
    columns |= {"date": seconds.cast(pa.date32()), "time": seconds.cast(pa.time32("s")).cast(pa.time64("us"))}
    table = pa.table(columns)
    path = tmp_path / "part.parquet"
    path.write_bytes(parquet.encode(table))
    group = pq.read_metadata(path).row_group(0)
    assert all("DELTA_BINARY_PACKED" in group.column(index).encodings for index in range(len(columns)))
    assert parquet.decode(str(path), table.column_names) == table
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        assert connection.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in table.to_pylist()]
