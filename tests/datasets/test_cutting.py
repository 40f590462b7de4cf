import random

import pyarrow as pa

from accel.datasets import cutting


def test_a_wide_table_gets_larger_parts(monkeypatch):
    monkeypatch.setattr(cutting, "PART_BYTES", 8000)
    tables = (pa.table({str(column): range(20) for column in range(width)}) for width in (50, 500))
    assert [len(next(cutting.recut([table]))) for table in tables] == [20, 8]


def test_cuts_follow_from_the_rows_and_not_from_their_batching(monkeypatch):
    monkeypatch.setattr(cutting, "PART_BYTES", 2000)
    rng = random.Random(3)
    texts = [rng.choice([None, "x" * rng.randrange(90), "y" * 3000 * (rng.random() < 0.02)]) for _ in range(2000)]
    table = pa.table({"n": range(2000), "text": texts})
    whole = list(cutting.recut([table]))
    assert len(whole) > 20 and pa.concat_tables(whole) == table
    for size in (1, 7, 333):
        assert list(cutting.recut(table.to_batches(size))) == whole
