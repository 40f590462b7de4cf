import random

import pyarrow as pa
import pytest

from accel.sql import expressions
from accel.sql.connection import Connection
from accel.sql.expressions import RowFailure, compile_expression


@pytest.mark.parametrize("sql", ["coalesce(a || '!', 'none')", "a::int", "a IN (SELECT '1' UNION SELECT '4')"])
def test_coded_values_give_what_plain_ones_do(monkeypatch, sql):
    monkeypatch.setattr(expressions, "_MOST_REMEMBERED", 6)
    chance = random.Random(sql)

    def outcome(expression, values):
        try:
            return expression.evaluate(connection, {"a": pa.chunked_array([values])}, len(values)).to_pylist()
        except RowFailure as failure:
            return failure.row, str(failure)

    with Connection(threads=1) as connection:
        plain = compile_expression(connection, "it", sql, {"a": "unicode"})
        coded = compile_expression(connection, "it", sql, {"a": "unicode"})
        for _ in range(25):
            values = pa.array(chance.choices([*"1112223456x", None], k=chance.randint(2, 8)), pa.string())
            # Without the first row, the dictionary may hold a value that no row has.
            assert outcome(coded, values.dictionary_encode()[1:]) == outcome(plain, values[1:])
