"""The bytes and bounds of parts."""

import math
import random
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from accel.datasets import parts
from accel.datasets.types import extremes


def test_extremes_of_floats_are_arrows_own():
    rng = random.Random(1)
    odd = [None, 0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 5e-324, -5e-324]
    for _ in range(2000):
        pool = rng.sample(odd, rng.randrange(3)) + [rng.uniform(-9, 9) for _ in range(rng.randrange(1, 4))]
        values = pa.array(rng.choices(pool, k=rng.randrange(1, 9)), pa.float64())[rng.randrange(2) :]
        expected = tuple(pc.min_max(values).as_py().values())
        for found, wanted in zip(extremes(values), expected, strict=True):
            assert found == wanted or (math.isnan(found) and math.isnan(wanted)), values


def test_parts_with_and_without_nulls_are_read_as_one_by_duckdb(tmp_path):
    paths = [str(tmp_path / name) for name in "ab"]
    for path, numbers in zip(paths, ([1, 2], [None, 3]), strict=True):
        Path(path).write_bytes(parts.encode(pa.table({"n": numbers})))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        query = "SELECT count(n), count(*), (SELECT count(*) FROM parts WHERE n IS NULL) FROM parts"
        connection.read_parquet(paths).create_view("parts")
        assert connection.sql(query).fetchall() == [(3, 4, 1)]


def test_duckdb_finds_nan_in_a_part_with_its_default_settings(tmp_path):
    (path := tmp_path / "nan.parquet").write_bytes(parts.encode(pa.table({"x": [1.0, 2.0, math.nan]})))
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
    path.write_bytes(parts.encode(table))
    group = pq.read_metadata(path).row_group(0)
    assert all("DELTA_BINARY_PACKED" in group.column(index).encodings for index in range(len(columns)))
    assert parts.decode(str(path), table.column_names) == table
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        assert connection.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in table.to_pylist()]
