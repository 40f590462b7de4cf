import datetime
import decimal
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from accel.datasets import parts

ROWS = 30_000


@pytest.fixture(scope="module")
def table():
    rng = random.Random(1)
    return pa.table(
        {
            "a": [rng.choice(["cash", "card", "", None]) for _ in range(ROWS)],
            "a.b": [str(rng.random()) for _ in range(ROWS)],
            "": [rng.choice([rng.random(), None]) for _ in range(ROWS)],
            "raw ü": [rng.choice([b"\xff", b""]) for _ in range(ROWS)],
            "flag": [rng.random() < 0.5 for _ in range(ROWS)],
            "count": [rng.randrange(5) for _ in range(ROWS)],
            "price": pa.array([decimal.Decimal(row) / 100 for row in range(ROWS)], pa.decimal128(12, 2)),
            "day": [datetime.date(2024, 1, 1 + row % 31) for row in range(ROWS)],
            "moment": pa.array(range(ROWS), pa.timestamp("us", "UTC")),
            "nothing": pa.nulls(ROWS, pa.string()),
        }
    )


@pytest.fixture
def stored(tmp_path):
    def stored(data):
        path = tmp_path / "part.parquet"
        path.write_bytes(data)
        return str(path)

    return stored


@pytest.mark.parametrize("rows", [0, 1, ROWS])
def test_a_part_gives_back_its_rows(table, stored, rows):
    table = table.slice(0, rows)
    path = stored(parts.encode(table))
    assert pq.read_metadata(path).num_row_groups == 1
    assert pq.ParquetFile(path).read().cast(table.schema) == table
    for fields in table.column_names[::-1], ["a"], ["a.b", ""]:
        assert parts.decode(path, fields) == table.select(fields)
        kept = parts.decode(path, fields, keep_dictionaries=True)
        assert kept.cast(table.select(fields).schema) == table.select(fields)


def test_only_repetitive_text_keeps_a_dictionary(table, stored):
    kept = parts.decode(stored(parts.encode(table)), ["a", "a.b", "count"], keep_dictionaries=True)
    assert kept.schema.types == [pa.dictionary(pa.int32(), pa.string()), pa.string(), pa.int64()]


def test_equal_rows_give_equal_bytes(table):
    chunked = pa.Table.from_batches(table.to_batches(max_chunksize=777))
    sliced = pa.concat_tables([table.slice(0, 3), table]).combine_chunks().slice(3)
    coded = table.set_column(0, "a", table["a"].dictionary_encode())
    annotated = table.replace_schema_metadata({"made": "elsewhere"})
    for same in chunked, sliced, coded, annotated:
        assert parts.encode(same) == parts.encode(table)
