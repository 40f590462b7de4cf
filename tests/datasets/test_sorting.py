"""The sort beyond memory, and its companions, against plain Python."""

import math
import random
from datetime import date
from itertools import accumulate

import pyarrow as pa
import pytest

from accel.datasets import sorting
from accel.datasets.sorting import Order, sorted_tables
from accel.ops.checksums import checksum
from accel.ops.ordering import sizes_keeping_runs

POOLS = {
    "float": [None, math.nan, -math.inf, math.inf, -0.0, 0.0, 1.5, -2.0],
    "text": [None, "", "a", "B", "å", "aa", "z" * 300],
    "day": [None, date(1969, 1, 1), date(2024, 2, 29)],
    "flag": [None, True, False],
    "int": [None, *range(-500, 500)],
    "same": [7],
}


def rank(name, value):
    if value is None:
        return (2 if name == "day" else -1, 0)
    return (1, 0) if value != value else (0, value)


def in_pieces(table, rows):
    return [table.slice(start, rows) for start in range(0, len(table), rows)]


@pytest.fixture(scope="module")
def table():
    dice = random.Random(1)
    return pa.table({name: dice.choices(pool, k=500) for name, pool in POOLS.items()} | {"row": range(500)})


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("names", "run_bytes"),
    [(["float", "text"], 1 << 30), (["day", "flag", "float"], 15_000), (["same"], 5000), (["int"], 5000)],
    ids=["in memory", "a few runs", "all equal", "two passes"],
)
def test_sort_is_stable_with_any_budget(table, tmp_path, monkeypatch, names, run_bytes, descending):
    if names == ["int"]:
        monkeypatch.setattr(sorting, "_MOST_RUNS_MERGED", 4)
    rows = table.to_pylist()
    rows.sort(key=lambda row: [rank(name, row[name]) for name in names], reverse=descending)
    found, spilled = [], False
    for piece in sorted_tables(in_pieces(table, 2), Order(names, descending), str(tmp_path), run_bytes=run_bytes):
        assert piece.nbytes < 3 * run_bytes + 1000
        spilled |= any(tmp_path.iterdir())
        found += piece.to_pylist()
    assert repr(found) == repr(rows)
    assert spilled == (run_bytes < table.nbytes)
    assert not any(tmp_path.iterdir())


def test_pages_of_many_rows_merge_exactly(tmp_path):
    dice = random.Random(2)
    keys = [dice.choice([5, dice.randrange(1000)]) for _ in range(50_000)]
    pieces = in_pieces(pa.table({"key": keys, "row": range(len(keys))}), 999)
    found = pa.concat_tables(sorted_tables(pieces, Order(["key"]), str(tmp_path), run_bytes=100_000))
    assert found["row"].to_pylist() == sorted(range(len(keys)), key=keys.__getitem__)


def test_checksum_ignores_order_also_when_it_spills(table, tmp_path):
    shuffled = table.take(random.Random(3).sample(range(len(table)), len(table)))
    whole = checksum([table], sort_in=str(tmp_path))
    assert checksum(in_pieces(shuffled, 70), sort_in=str(tmp_path), run_bytes=20_000) == whole
    assert checksum([table.slice(1)], sort_in=str(tmp_path)) != whole


def test_slices_are_cut_at_the_nearest_change_of_value():
    dice = random.Random(4)
    for _ in range(200):
        values = sorted(dice.choices(range(dice.randint(1, 6)), k=dice.randrange(20)))
        count = dice.randint(1, 4)
        column = pa.table({"v": pa.array([{0: None, 1: math.nan}.get(v, v) for v in values], pa.float64())})
        sizes = sizes_keeping_runs([piece["v"] for piece in in_pieces(column, dice.randint(1, 7))], len(values), count)
        allowed = [0, len(values), *(row for row in range(1, len(values)) if values[row] != values[row - 1])]
        assert len(sizes) == count and sum(sizes) == len(values) and min(sizes) >= 0
        for number, edge in enumerate(accumulate(sizes), 1):
            target = len(values) * number // count
            assert edge in allowed
            assert abs(edge - target) == min(abs(row - target) for row in allowed)
